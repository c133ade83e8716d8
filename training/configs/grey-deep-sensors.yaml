# The second of the three runs that made the shipped grey-large-v3; see training/train_shipped.sh.
init: grey-deep-white.safetensors
noise: sensors
sigma: [2, 55] # grey levels of 8-bit pictures
steps: 1200
batch_size: 4
crop: 80
lr: 0.01
seed: 3
