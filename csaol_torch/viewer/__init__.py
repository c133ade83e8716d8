"""The napari plugin. `napari.yaml` lists what it adds, and nothing else in the package imports it.

Each panel (`denoising`, `deconvolving`, `training`) turns its fields into a function from `work/`,
which knows neither Qt nor napari and runs on another thread.
"""
