"""Image files and streams of patches."""
