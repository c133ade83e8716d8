"""Remove noise: arrange the axes, plan, run, and put the axes back."""

from .interface import denoise, denoise_with_report

__all__ = ["denoise", "denoise_with_report"]
