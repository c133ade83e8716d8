"""Write the volumes that `volume-v1` is trained on, as .npy files.

They are the parts of the brain template that lie above and below the test block, and, because the
template is very smooth, sharper volumes made of two photographs that drift through each other.
"""

import numpy as np
from common import images, parser

import csaol_torch as cs

EDGE, MADE, DEPTHS = 48, 16, {"low": 38, "high": 56}


def trimmed(volume):
    """Without the slices that are nearly all background."""
    for axis in range(3):
        shares = (volume > 0).mean(tuple(other for other in range(3) if other != axis))
        volume = np.compress(shares > 0.3 * shares.max(), volume, axis)
    return volume


def drifting(picture, generator):
    speed = generator.uniform(-0.7, 0.7, 2)
    corners = (len(picture) - EDGE) // 2 + np.outer(np.arange(EDGE), speed).round().astype(int)
    return np.stack([picture[y : y + EDGE, x : x + EDGE] for y, x in corners])


def main():
    arguments = parser(__doc__).parse_args()
    brain = cs.read_image(arguments.data / "mni152_t1.nii.gz")[0].numpy()
    volumes = {}
    for name, slab in {"low": brain[..., :52], "high": brain[..., 132:]}.items():
        # Crops are drawn by position, so a thin slab is mirrored until it has its share of them.
        slab = trimmed(slab)
        slab = np.pad(slab, [(0, 0), (0, 0), (0, DEPTHS[name] - slab.shape[2])], "symmetric")
        volumes |= {f"brain-{name}-{axis}": np.moveaxis(slab, 2, axis) for axis in range(3)}
    generator, pictures = np.random.default_rng(0), images(arguments.data / "Train400")
    for index, pair in enumerate(generator.permutation(len(pictures))[: 2 * MADE].reshape(-1, 2)):
        first, second = (drifting(pictures[n][0].numpy(), generator) for n in pair)
        volumes[f"made-{index}"] = 0.6 * first + 0.4 * np.moveaxis(second, 0, 1 + index % 2)
    for name, volume in volumes.items():
        cs.write_image(arguments.out / f"{name}.npy", volume[None])


if __name__ == "__main__":
    main()
