"""Forward operators, one to a module, and the data terms that tie an image to measurements."""
