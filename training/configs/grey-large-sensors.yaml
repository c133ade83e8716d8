# The second of the three runs that made the shipped grey-large-v2; see training/train_shipped.sh.
init: grey-large-white.safetensors
noise: sensors
sigma: [2, 55] # grey levels of 8-bit pictures
steps: 3450
batch_size: 4
crop: 80
lr: 0.012
