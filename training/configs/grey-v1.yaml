# `csaol train-denoiser` as it made the shipped grey-v1; see training/train_shipped.sh.
patch_shape: [5, 5]
filters: [6, 6]
stages: 24
dilations: [1, 2, 1, 3]
sigma: [2, 55] # grey levels of 8-bit pictures
steps: 16000
batch_size: 6
crop: 96
lr: 0.06
