# The last of the three runs that made the shipped grey-large-v2; see training/train_shipped.sh.
init: grey-large-sensors.safetensors
sigma: [4, 50] # grey levels of 8-bit pictures
steps: 2500
batch_size: 3
crop: 128
lr: 0.014
seed: 1
