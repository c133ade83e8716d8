# The first of the three runs that made the shipped grey-large-v2; see training/train_shipped.sh.
init: grey-large-start.safetensors # a new FeatureDenoiser
sigma: [2, 55] # grey levels of 8-bit pictures
steps: 11700
batch_size: 4
crop: 96
lr: 0.08
