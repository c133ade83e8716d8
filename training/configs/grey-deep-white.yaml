# The first of the three runs that made the shipped grey-large-v3; see training/train_shipped.sh.
init: grey-deep-start.safetensors # grey-large-v2, with 12 stages repeated and 4 pooled ones added
sigma: [4, 50] # grey levels of 8-bit pictures
steps: 11400
batch_size: 4
crop: 96
lr: 0.04
seed: 2
