# `csaol train-denoiser` as it made the shipped grey-v1; see benchmarks/train_shipped.sh.
patch_shape: [7, 7]
filters: [7, 7]
stages: 16
dilations: [1, 2]
sigma: [2, 55] # grey levels of 8-bit pictures
steps: 22000
batch_size: 6
crop: 96
lr: 0.06
