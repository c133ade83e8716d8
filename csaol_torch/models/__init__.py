"""What a denoiser is, which architectures there are, and their files."""
