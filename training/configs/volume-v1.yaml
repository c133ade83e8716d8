# `csaol train-denoiser` as it made the shipped volume-v1; see training/train_shipped.sh.
patch_shape: [3, 3, 3]
filters: [3, 3, 3]
stages: 32
dilations: [1, 2, 1, 3]
sigma: [2, 55] # grey levels of 8-bit volumes
steps: 10000
batch_size: 2
crop: 28
lr: 0.05
