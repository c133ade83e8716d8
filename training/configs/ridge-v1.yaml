# The second run, from the first one's weights. Large crops weigh flat parts as whole pictures do.
sigma: [18, 32]
steps: 1500
crop: 208
lr: 0.015
