# The last of the three runs that made the shipped grey-large-v3; see training/train_shipped.sh.
init: grey-deep-sensors.safetensors
sigma: [8, 45] # grey levels of 8-bit pictures
steps: 2150
batch_size: 3
crop: 160
lr: 0.012
seed: 4
