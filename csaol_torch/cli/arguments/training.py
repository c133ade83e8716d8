"""The flags of the commands that learn."""

from pathlib import Path
from typing import Literal

from . import shared
from .shared import Add, text


def _run(add: Add) -> None:
    add("images", nargs="+", type=Path, help="files and folders")
    add("--out", required=True, type=Path, help="the model file to write")
    add("--resume", action="store_true", help="continue from OUT.checkpoint, if there is one")
    add("--checkpoint-seconds", type=float, default=10.0, help="time between checkpoints")


def _training(add: Add) -> None:
    _run(add)
    add(
        "--patch-shape",
        nargs="+",
        type=int,
        help="taps along each axis; by the files' axes if unset",
    )
    add("--filters", nargs="+", type=int, help="for each axis; one more than the taps if unset")
    shared.learning(add)


def train(add: Add) -> None:
    _training(add)
    add("--batch-size", type=int, default=500, help="patches in a step")
    add("--center", type=bool, default=True, help="remove each patch's mean")
    add("--nu", type=float | None, help="the slope of the sparsity measure; 10·taps if unset")
    add("--kappa", type=float | None, help="the rank penalty; by the operator's size if unset")
    add("--mu", type=float, default=1e-4, help="the coherence penalty")
    add("--lr", type=float | None, help="use the paper's line search from this step, and its stop")
    add("--window", type=int, default=2000, help="costs that the line search of --lr averages")
    add("--max-steps", type=int | None, help="stop here even if not converged")


def train_denoiser(add: Add) -> None:
    _training(add)
    add(
        "--init",
        type=text,
        help="a network, an operator, fast, best or scratch; a shipped one if no size is set",
    )
    add("--targets", type=Path, help="clean images or second exposures, under the same names")
    add("--frames", action="store_true", help="train each frame of a movie on its neighbours")
    add("--minutes", type=float | None, help="end within this time")
    add("--stages", type=int | None, help="of a new network; 8 if unset")
    add("--channels", type=int | None, help="3 for colour filters; if unset, 1 for each on its own")
    add("--dilations", nargs="+", type=int, help="of the stages in turn; 1 2 1 3 if unset")
    add("--coarse", type=int | None, help="add pooled stages, and follow the noise's spectrum")
    add("--sigma", nargs="+", type=float, help="a noise level or a range, in the files' units")
    add("--noisy", action="store_true", help="the images are noisy, and there are no clean ones")
    add(
        "--noise",
        type=text,
        help=f"{shared.NOISES}; or sensors, to add all kinds; measured on noisy images if unset",
    )
    add("--steps", type=int, default=3000, help="of the optimizer")
    add("--batch-size", type=int | None, help="crops in a step; 6, or 1 for volumes, if unset")
    add("--crop", type=int | None, help="the edge of a crop; 64, or 32 for volumes, if unset")
    add("--lr", type=float | None, help="0.1, or 0.005 to fine-tune, if unset")
    add("--validation", nargs="+", type=Path, help="images to score; every twentieth if unset")


def train_prior(add: Add) -> None:
    _run(add)
    add("--init", type=text, default="ridge-v1", help="a prior to fine-tune, or scratch")
    add("--sigma", nargs="+", type=float, help="a noise level or a range, in the files' units")
    add("--minutes", type=float | None, help="end within this time")
    add("--steps", type=int, default=3000, help="of the optimizer")
    add("--batch-size", type=int | None, help="crops in a step; 2 if unset")
    add("--crop", type=int | None, help="the edge of a crop; 64 if unset")
    add("--lr", type=float | None, help="0.04, or 0.01 to fine-tune, if unset")
    add("--validation", nargs="+", type=Path, help="images to score; every twentieth if unset")
    shared.learning(add)


def train_reconstructor(add: Add) -> None:
    _run(add)
    add("--kernel", type=Path, help="learn to undo this blur, an image or a .npy file")
    add("--factor", type=Literal[2, 3, 4] | None, help="or learn to upscale by this factor")
    add(
        "--sigma",
        nargs="+",
        type=float,
        help="a noise level or a range, in the files' units; by their contrast if unset",
    )
    add(
        "--init",
        type=text,
        help="a denoiser, a reconstructor, fast or best; one that suits the images if unset",
    )
    add("--iterations", type=int | None, help="of a new reconstructor; 6 or 12 if unset")
    add("--minutes", type=float | None, help="end within this time")
    add("--steps", type=int, default=3000, help="of the optimizer")
    add("--batch-size", type=int | None, help="crops in a step; by their size if unset")
    add("--crop", type=int | None, help="the edge of a crop; 64, or 32 for volumes, if unset")
    add("--lr", type=float | None, help="0.01 if unset")
    add("--validation", nargs="+", type=Path, help="images to score; every twentieth if unset")
    shared.learning(add)


def dictionary(add: Add) -> None:
    add("samples", nargs="+", type=Path, help="a .npy file with a sample in each row, or images")
    add("--atoms", required=True, type=int, help="how many to learn")
    add("--out", required=True, type=Path, help="the .npy file to write, with an atom in each row")
    add("--picture", type=Path, help="where to draw the atoms; OUT with .png if unset")
    methods = Literal["moments", "sos", "alternating"]
    add(
        "--method",
        type=methods | None,
        help="moments for samples, alternating for images, if unset",
    )
    add("--init", type=text, help="for alternating: moments, sos or a .npy file of atoms")
    add("--penalty", type=float | None, help="for alternating: the weight of the codes' ℓ1 norm")
    add("--steps", type=int | None, help="for alternating: the number of mini-batches")
    add("--patch-shape", nargs="+", type=int, help="of the patches of images; 8 8 if unset")
    add("--patches", type=int, default=200_000, help="how many to draw from images")
    shared.learning(add)
