"""Separable co-sparse analysis operators for PyTorch: learn them, and restore images with them.

Names are imported on first use, so importing the package loads neither torch nor numba.
"""

import lazy_loader

__version__ = "0.2.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
