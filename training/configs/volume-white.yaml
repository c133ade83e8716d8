# The first of two runs that made the start of volume-fast-v3; see training/train_shipped.sh.
init: volume-v2
sigma: [2, 55] # grey levels of 8-bit volumes
steps: 1500
batch_size: 2
crop: 32
lr: 0.025
