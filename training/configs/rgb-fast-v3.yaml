# The last of the two runs that made the shipped rgb-fast-v3; see training/train_shipped.sh.
init: rgb-fast-white.safetensors
noise: sensors
sigma: [2, 55] # grey levels of 8-bit pictures
steps: 5000
batch_size: 4
crop: 72
lr: 0.025
