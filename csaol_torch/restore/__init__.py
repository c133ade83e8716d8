"""Denoising, inverse problems and large data. The files beside those folders serve all three."""
