# The first run of `csaol train-prior` for the shipped ridge-v1; see training/train_shipped.sh.
init: scratch
sigma: [10, 45] # grey levels of 8-bit pictures
steps: 12000
crop: 96
