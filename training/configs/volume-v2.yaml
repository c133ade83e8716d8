# `csaol train-denoiser` as it made the shipped volume-v2; see training/train_shipped.sh.
init: volume-v1
coarse: 2
noise: sensors
sigma: [2, 55] # grey levels of 8-bit volumes
steps: 3000
batch_size: 2
crop: 28
lr: 0.015
