"""Geometry, products, padding, iterations, scores and bounds: what every other layer builds on."""
