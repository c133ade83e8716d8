"""What a factor along time or across channels asks of a request and of a series."""

from ...models.defaults import is_speed
from ..corrections.variance_stabilisation import is_idle
from ..pipeline.request import Request
from ..pipeline.series import Series

LEAST_BANDS = 5  # fewer are as a rule stains or the two sides of a ratio, which must not mix


def wants_time_factor(request: Request) -> bool:
    """A model of the user's choice takes the frames as they are, unless `align` insists."""
    return is_speed(request.model) or request.align is True


def wants_band_factor(request: Request, channels: int) -> bool:
    """Likewise it takes the channels as they are, unless `joint` insists."""
    if request.joint == "auto":
        return is_speed(request.model) and channels >= LEAST_BANDS
    return bool(request.joint) and channels > 1


def obstacle_to_factor(request: Request, series: Series) -> str | None:
    """A factor needs one noise for all, and a model that starts from nothing."""
    if len(series.noises) > 1 or any(noise.sigma_map is not None for noise in series.noises):
        return "images whose sigma differs by frame or by pixel"
    if request.has_init:
        return "images with an init"
    if not series.is_real_picture(2):
        return "images that are complex, or have no rows and columns,"
    return None


def is_noisy(request: Request, series: Series) -> bool:
    """Whether there is anything to remove."""
    return not (is_idle(request, series) or all(law.noiseless for law in series.noises[0].laws))
