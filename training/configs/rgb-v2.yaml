# `csaol train-denoiser` as it made the shipped rgb-v2; see training/train_shipped.sh.
init: rgb-v1
coarse: 6
noise: sensors
sigma: [2, 55] # grey levels of 8-bit pictures
steps: 10000
batch_size: 4
crop: 80
lr: 0.02
