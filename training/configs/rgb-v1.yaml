# `csaol train-denoiser` as it made the shipped rgb-v1; see training/train_shipped.sh.
channels: 3
patch_shape: [5, 5]
filters: [5, 5]
stages: 16
dilations: [1, 2, 1, 3]
sigma: [2, 55] # grey levels of 8-bit pictures
steps: 10000
batch_size: 6
crop: 64
lr: 0.05
