# The last of the two runs that made the shipped rgb-large-v3; see training/train_shipped.sh.
init: rgb-large-white.safetensors
noise: sensors
sigma: [2, 55] # grey levels of 8-bit pictures
steps: 3000
batch_size: 4
crop: 80
lr: 0.012
