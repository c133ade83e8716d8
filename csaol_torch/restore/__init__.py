"""Denoising and linear inverse problems."""
