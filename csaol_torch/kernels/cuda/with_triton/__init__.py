"""The kernels that are matrix products, in Triton: the dense stage, and the operator's fit."""
