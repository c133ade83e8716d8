"""Write the volumes that the networks for volumes are trained on, as .npy files.

They are the parts of the brain template that lie above and below the test block, and, because the
template is very smooth, sharper volumes made of two photographs that drift through each other.
With --specimens, as for the v3 networks, made-up cells and moving scenes join them.
"""

import numpy as np
import specimens
from inputs import images, parser
from scipy import ndimage

import csaol_torch as cs

SPECIMENS, MOVIES = 24, 8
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


def moving(picture, generator):
    """A scene that lies still, or creeps by fractions of a pixel, and slowly deforms."""
    grid = np.indices((EDGE, EDGE)) + (len(picture) - EDGE) / 2
    deformation = ndimage.gaussian_filter(generator.normal(0, 1, grid.shape), (0, 10, 10))
    speed = generator.normal(0, 0.2, (2, 1, 1)) + 0.1 * deformation / deformation.std()
    speed *= generator.choice([0, 0.3, 1])
    return np.stack([ndimage.map_coordinates(picture, grid + n * speed) for n in range(EDGE)])


def main():
    options = parser(__doc__)
    options.add_argument("--specimens", action="store_true", help="add cells and moving scenes")
    arguments = options.parse_args()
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
    for index in range(SPECIMENS * arguments.specimens):
        kind = specimens.KINDS[index % len(specimens.KINDS)]
        volumes[f"{kind.__name__}-{index}"] = specimens.recorded(kind, (EDGE, 64, 64), generator)
    for index in range(MOVIES * arguments.specimens):
        volumes[f"movie-{index}"] = moving(
            pictures[generator.integers(len(pictures))][0].numpy(), generator
        )
    for name, volume in volumes.items():
        cs.write_image(arguments.out / f"{name}.npy", volume[None])


if __name__ == "__main__":
    main()
