"""Training loops for operators and networks."""
