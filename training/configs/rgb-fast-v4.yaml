# The run that made the shipped rgb-fast-v4; see training/train_shipped.sh.
init: rgb-short-start.safetensors # eight of rgb-fast-v3's nine stages
noise: sensors
sigma: [2, 55] # grey levels of 8-bit pictures
steps: 6500
batch_size: 4
crop: 72
lr: 0.025
seed: 3
