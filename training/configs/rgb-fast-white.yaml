# The first of the two runs that made the shipped rgb-fast-v3; see training/train_shipped.sh.
channels: 3
patch_shape: [5, 5]
filters: [5, 5]
stages: 6
coarse: 3
sigma: [2, 55] # grey levels of 8-bit pictures
steps: 4500
batch_size: 5
crop: 64
lr: 0.08
