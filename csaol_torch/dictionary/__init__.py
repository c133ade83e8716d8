"""Synthesis dictionaries: learn their atoms, and find sparse codes over them."""
