# `csaol train` with the paper's settings, line search and stopping rule. See docs/paper.md:
# the defaults learn a better operator in less time.
patch_shape: [7, 7]
filters: [8, 8]
batch_size: 500
center: false
nu: 500
kappa: 6500
mu: 1.0e-4
lr: 3.0e-3 # the paper gives no first step size; a non-separable operator needs about 2.0e-2
window: 2000
