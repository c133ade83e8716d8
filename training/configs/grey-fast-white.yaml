# The first of the two runs that made the shipped grey-fast-v3; see training/train_shipped.sh.
patch_shape: [5, 5]
filters: [6, 6]
stages: 8
coarse: 2
sigma: [2, 55] # grey levels of 8-bit pictures
steps: 4500
batch_size: 5
crop: 80
lr: 0.1
