# The first of the two runs that made the shipped volume-fast-v3; see benchmarks/train_shipped.sh.
patch_shape: [3, 3, 3]
filters: [3, 3, 3]
stages: 12
coarse: 1
sigma: [2, 55] # grey levels of 8-bit volumes
steps: 3000
batch_size: 2
crop: 28
lr: 0.08
