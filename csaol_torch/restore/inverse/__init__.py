"""Linear inverse problems, with a denoiser as the prior."""

from .deconvolution import deblur
from .reconstruction import inpaint, reconstruct
from .upscaling import upscale

__all__ = ["deblur", "inpaint", "reconstruct", "upscale"]
