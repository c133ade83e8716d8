# `csaol train-denoiser` for a good network in a few minutes on a CPU. Without `sigma`, the range of
# noise levels follows the images' own contrast, so this suits any units.
patch_shape: [7, 7]
filters: [7, 7]
stages: 10
dilations: [1, 2]
steps: 5000
batch_size: 6
crop: 64
lr: 0.08
