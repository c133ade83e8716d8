"""The paper's experiments. `reproduce_paper.py` runs them."""
