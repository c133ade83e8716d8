"""The hot operations, each behind one signature; `choice` picks the implementation."""
