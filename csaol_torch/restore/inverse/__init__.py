"""The plug-and-play solver, and `reconstruct`, which runs it for any linear physics."""
