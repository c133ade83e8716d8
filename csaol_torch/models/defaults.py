"""Which shipped model suits which input, at each speed."""

from typing import Literal, TypeGuard

Kind = Literal["grey", "colour", "correlated colour", "volume", "movie"]
Speed = Literal["fast", "best"] | None

# A movie has two: a network for volumes, and one for pictures (see `FrameDenoiser`).
AND = " and "
SUITED: dict[Kind, dict[Speed, str]] = {
    "grey": {None: "grey-v3", "fast": "grey-fast-v4", "best": "grey-large-v3"},
    "colour": {None: "rgb-v4", "fast": "rgb-fast-v5", "best": "rgb-large-v3"},
    # rgb-large-v3 has no pooled stages, and so leaves a camera's spatially correlated noise.
    # On real cameras rgb-v4 is a little behind rgb-v3.
    "correlated colour": {None: "rgb-v3", "fast": "rgb-fast-v5", "best": "rgb-v3"},
    "volume": {None: "volume-v2", "fast": "volume-fast-v4", "best": "volume-v2"},
    "movie": {
        None: "volume-v2 and grey-v3",
        "fast": "volume-fast-v4 and grey-fast-v4",
        "best": "volume-v2 and grey-v3",
    },
}


def is_speed(choice: object) -> TypeGuard[Speed]:
    """Whether `choice` leaves the model to the table."""
    return choice is None or (isinstance(choice, str) and choice in ("fast", "best"))


def default_model(
    speed: Speed = None,
    *,
    colour: bool = False,
    deep: bool = False,
    frames: bool = False,
    white: bool = True,
) -> str:
    """The name of the shipped model for an input.

    `colour` means three channels that belong together, and `deep` a third axis whose slices can
    help each other. That axis is time if `frames`. A colour movie goes frame by frame, since its
    colours help each other more than its frames do. Noise is `white` if neighbouring pixels do not
    share it.

    >>> default_model("best")
    'grey-large-v3'
    """
    kind: Kind = "grey"
    if colour:
        kind = "colour" if white else "correlated colour"
    if deep and not frames:
        kind = "volume"
    elif deep and not colour:
        kind = "movie"
    return SUITED[kind][speed]
