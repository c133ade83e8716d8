# The first of the two runs that made the shipped volume-v3; see benchmarks/train_shipped.sh.
init: volume-v2
sigma: [2, 55] # grey levels of 8-bit volumes
steps: 1500
batch_size: 2
crop: 32
lr: 0.025
