"""One module for each family of image files, each with `header`, `decode` and `encode`."""
