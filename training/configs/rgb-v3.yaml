# `csaol train-denoiser` as it made the shipped rgb-v3; see training/train_shipped.sh.
init: rgb-v2
noise: sensors
sigma: [2, 55] # grey levels of 8-bit pictures
steps: 2200
batch_size: 4
crop: 80
lr: 0.02
