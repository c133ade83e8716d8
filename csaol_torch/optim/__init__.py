"""The geodesic optimizer of the paper and rules for stopping it."""
