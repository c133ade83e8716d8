"""Noise: its model, how it is fitted, and how it is simulated."""
