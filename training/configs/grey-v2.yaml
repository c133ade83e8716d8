# `csaol train-denoiser` as it made the shipped grey-v2; see training/train_shipped.sh.
init: grey-v1
coarse: 4
noise: sensors
sigma: [2, 55] # grey levels of 8-bit pictures
steps: 12000
batch_size: 4
crop: 80
lr: 0.016
