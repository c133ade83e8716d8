"""Noise: its model, how it is fitted, and how it is simulated."""

from .white import add_noise as add_noise
from .white import estimate_noise as estimate_noise
