"""What the training scripts share: their two folders, and the pictures in one."""

import argparse
from pathlib import Path

import csaol_torch as cs
from csaol_torch.io.images import image_files


def parser(description):
    options = argparse.ArgumentParser(description=description)
    options.add_argument("--data", type=Path, required=True, help="see training/README.md")
    options.add_argument("--out", type=Path, default=Path("results"), help="the folder to write to")
    return options


def images(folder):
    return [cs.read_image(path) for path in image_files(folder)]
