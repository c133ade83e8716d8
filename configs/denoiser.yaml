# `csaol train-denoiser` for a good network in a few minutes on a CPU. Without `sigma`, the range of
# noise levels follows the images' own contrast, so this suits any units.
patch_shape: [5, 5]
filters: [6, 6]
stages: 10
dilations: [1, 2, 1, 3]
steps: 4000
batch_size: 6
crop: 64
lr: 0.08
