"""Register a movie's frames, rigidly and non-rigidly, and predict each from the others."""
