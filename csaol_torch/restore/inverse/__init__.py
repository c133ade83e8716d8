"""Linear inverse problems, with a denoiser as the prior."""

from .deconvolution import deblur
from .reconstruction import inpaint, reconstruct

__all__ = ["deblur", "inpaint", "reconstruct"]
