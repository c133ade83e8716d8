"""Find how the frames of a movie lie on each other, and let them share what they have in common."""
