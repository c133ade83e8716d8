# The first of the two runs that made the shipped volume-fast-v3; see training/train_shipped.sh.
init: volume-fast-start.safetensors # 22 of volume-sensors' 34 stages
sigma: [2, 55] # grey levels of 8-bit volumes
steps: 1800
batch_size: 2
crop: 32
lr: 0.04
