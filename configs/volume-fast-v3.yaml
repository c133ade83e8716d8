# The last of the two runs that made the shipped volume-fast-v3; see benchmarks/train_shipped.sh.
init: volume-fast-white.safetensors
noise: sensors
sigma: [2, 55] # grey levels of 8-bit volumes
steps: 2000
batch_size: 2
crop: 28
lr: 0.018
