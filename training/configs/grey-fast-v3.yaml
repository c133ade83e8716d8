# The last of the two runs that made the shipped grey-fast-v3; see training/train_shipped.sh.
init: grey-fast-white.safetensors
noise: sensors
sigma: [2, 55] # grey levels of 8-bit pictures
steps: 6000
batch_size: 4
crop: 80
lr: 0.025
