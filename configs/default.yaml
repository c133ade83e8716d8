# The defaults of `csaol train`, to copy and change. Flags on the command line win over this file.
patch_shape: [7, 7]
filters: [8, 8] # one number gives a non-separable operator
batch_size: 500
center: true
nu: null # 10 * taps
kappa: null # 0.8 * filters * ln(taps); 0.5 in place of 0.8 for 16 to 35 taps
mu: 1.0e-4
lr: null # the step size follows the curvature, and training stops when the filters settle
seed: 0
