# The first of the two runs that made the shipped rgb-large-v3; see training/train_shipped.sh.
init: rgb-large-start.safetensors # a new FeatureDenoiser
sigma: [2, 55] # grey levels of 8-bit pictures
steps: 8000
batch_size: 4
crop: 80
lr: 0.08
