"""Which shipped model suits which input, at each speed."""

from typing import Literal, TypeGuard

Kind = Literal["grey", "colour", "volume", "movie"]
Speed = Literal["fast", "best"] | None

# A movie has two: a network for volumes, and one for pictures (see `FrameDenoiser`).
AND = " and "
SUITED: dict[Kind, dict[Speed, str]] = {
    "grey": {None: "grey-v2", "fast": "grey-fast-v3", "best": "grey-large-v2"},
    "colour": {None: "rgb-v2", "fast": "rgb-fast-v3", "best": "rgb-large-v3"},
    "volume": {None: "volume-v2", "fast": "volume-v2", "best": "volume-v2"},
    "movie": {
        None: "volume-v2 and grey-v2",
        "fast": "volume-v2 and grey-fast-v3",
        "best": "volume-v2 and grey-v2",
    },
}


def is_speed(choice: object) -> TypeGuard[Speed]:
    """Whether `choice` leaves the model to the table."""
    return choice is None or (isinstance(choice, str) and choice in ("fast", "best"))


def default_model(
    speed: Speed = None, *, colour: bool = False, deep: bool = False, frames: bool = False
) -> str:
    """The name of the shipped model for an input.

    `colour` means three channels that belong together, and `deep` a third axis whose slices can
    help each other. That axis is time if `frames`. A colour movie goes frame by frame, since its
    colours help each other more than its frames do.

    >>> default_model("best")
    'grey-large-v2'
    """
    kind: Kind = "colour" if colour else "grey"
    if deep and not frames:
        kind = "volume"
    elif deep and not colour:
        kind = "movie"
    return SUITED[kind][speed]
