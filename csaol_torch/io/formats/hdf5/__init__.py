"""HDF5 files, HyperSpy's and Imaris's among them, through h5py."""

from .reading import NAME, adapter
from .writing import encode, encode_series, require_fits

SUFFIXES = (".h5", ".hdf5", ".nxs", ".hspy", ".ims")
HOLDS = ("axes", "spacing", "channel_names", "order")
series, header, opened, decode = adapter.series, adapter.header, adapter.opened, adapter.decode

__all__ = ["NAME", "encode", "encode_series", "require_fits"]
