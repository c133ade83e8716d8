"""A weakly convex ridge regulariser: an analysis prior with learned potentials."""

from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from ..core import multilinear
from ..core.provenance import Recorded
from ..core.tensors import Level, per_channel, require_positive, working_dtype
from ..kernels import ops
from ..kernels.spec import RidgeStage
from .frame_bound import frame_bounds
from .gabor import gabor_operator
from .operator import AnalysisOperator, require_images
from .prior import AnalysisPrior
from .proximal import Smooth

_FIRST_PEAK = 0.6  # of the slopes of all potentials together, in σ
_FIRST_FALL = 1.5  # as in `RidgePrior.potentials`

# Chosen on deblurring, MRI, CT and inpainting together, for pictures that training holds out.
_OF_CONTRAST = 0.4
_LEAST_WEIGHT = 1e-4
_CONCAVITY = 0.88  # with all of it, what the physics does not see drifts towards a cartoon


class Regularisation(NamedTuple):
    """The solvers' objective is ‖Ax − y‖²/2 + weight·R(x, level, concavity)."""

    weight: Tensor
    level: Tensor
    concavity: float


class RidgePrior(AnalysisPrior, Recorded):
    """The weakly convex ridge regulariser R(x, σ) = σ² Σ ψ(r/σ), for pictures.

    It follows Goujon, Neumayer and Unser (2024). The sum is over all pixels, and over each filter
    of `op`, less its mean, and that filter's mirror image. r is the local amplitude: the length of
    the responses to the filter's even and odd part, and of a complex image's two parts. Each filter
    has a learned potential ψ, the difference of two Huber functions. Its slope rises steeply to a
    peak, falls, and then stays level. By default `op` is 32 dense Gabor filters of 11×11 taps; any
    other needs an odd number of taps a side.

    The potentials are scaled so that, whatever the weights, R + `weak_convexity`·‖x‖²/2 is convex
    and ∇R has the Lipschitz constant `lipschitz`, at every σ and image size. So `prox` has one
    minimiser for gamma up to 1/`weak_convexity`, and R is never negative.

    Each method takes σ after the image, as deepinv passes its `g_param`: a number, or one for each
    image or channel, in the image's units, and by default `sigma`. Once `train_prior` has run,
    `prox(y, σ)` removes white noise of that level, and R/σ² serves as a negative log-density. The
    value, the gradient and the Hessian's products never store the responses on a CPU. With a
    `concavity` below 1 each slope makes only that share of its fall, and with 0 R is convex.

    >>> prior, y = RidgePrior(), torch.rand(2, 1, 16, 16)
    >>> x = prior.prox(y, 0.2)
    >>> bool((prior.grad(x, 0.2) - (y - x)).abs().max() < 0.01), prior.weak_convexity
    (True, 0.99)
    """

    def __init__(
        self,
        op: AnalysisOperator | None = None,
        *,
        sigma: float = 0.1,
        weak_convexity: float = 0.99,
        lipschitz: float = 50.0,
    ) -> None:
        op = gabor_operator() if op is None else op
        if op.spatial_dims != 2 or not all(taps % 2 for taps in op.patch_shape):
            raise ValueError(
                f"a RidgePrior needs filters with two axes of odd length, not {op.patch_shape}"
            )
        require_positive(sigma=sigma, weak_convexity=weak_convexity, lipschitz=lipschitz)
        if lipschitz < weak_convexity:
            raise ValueError(f"lipschitz must be at least weak_convexity, not {lipschitz}")
        super().__init__(op, potential="huber", scale=sigma, padding_mode="symmetric")
        self.weak_convexity, self.lipschitz = float(weak_convexity), float(lipschitz)
        self.potentials = nn.Parameter(op.weights[0].new_empty(4, op.filter_count))
        """The logs of each slope's rise, peak and fall, and the logit of the share it loses."""
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Equal potentials. The filters are left as they are."""
        self.potentials.zero_()
        self.potentials[3] = _FIRST_FALL

    def _weights(self, like: Tensor, concavity: float) -> Tensor:
        """As `RidgeStage.weight_shapes` lays them out."""
        if not 0 <= concavity <= 1:
            raise ValueError(f"concavity must lie between 0 and 1, not {concavity}")
        real = like.real.new_empty((), dtype=working_dtype(like.real.dtype))
        with torch.autocast("cpu" if real.is_meta else real.device.type, enabled=False):
            filters = multilinear.kronecker(self.op.factors_for(real))
            filters = filters - filters.mean(1, keepdim=True)
            rise, peak, fall, lost = self.potentials.to(real)
            slopes = torch.stack([rise, fall]).exp()
            bounds = frame_bounds(filters.unflatten(1, self.op.patch_shape), slopes)
        rise = slopes[0] * (self.lipschitz / bounds[0])
        fall = slopes[1] * (self.weak_convexity / bounds[1])
        peak = peak.exp() * (_FIRST_PEAK / len(peak))
        first_knee = peak / rise
        second_knee = first_knee + concavity * lost.sigmoid() * peak / fall
        return torch.cat([filters.flatten(), rise + fall, first_knee, -fall, second_knee])

    def _stage(self, like: Tensor) -> RidgeStage:
        down, across = self.op.patch_shape
        return RidgeStage(self.op.filter_count, 1 + like.is_complex(), down, across)

    def _levels(self, like: Tensor, sigma: Level | None) -> Tensor:
        return per_channel(self.scale if sigma is None else sigma, like)

    def forward(
        self,
        x: Tensor,
        sigma: Level | None = None,
        *args: Any,
        concavity: float = 1.0,
        **kwargs: Any,
    ) -> Tensor:
        """R for each image of (B, C, H, W)."""
        x = require_images(x, self.op.patch_shape)
        levels, stage = self._levels(x, sigma), self._stage(x)._replace(quotient=True)
        planes = _planes(_centred(x), levels)
        slopes = ops.stage(planes, self._weights(x, concavity), stage, 1, self.padding_mode)
        values = (planes * slopes).sum((1, 2, 3))
        return (values.view_as(levels) * levels.square()).flatten(1).sum(1)

    def grad(self, x: Tensor, sigma: Level | None = None, *args: Any, **kwargs: Any) -> Tensor:
        """∇R, in one pass that never stores the responses."""
        x = require_images(x, self.op.patch_shape)
        return self.smooth(x, sigma, **kwargs).gradient(_centred(x)).to(x.dtype)

    def smooth(
        self,
        like: Tensor,
        sigma: Level | None = None,
        *args: Any,
        concavity: float = 1.0,
        **kwargs: Any,
    ) -> Smooth:
        """R as a solver takes it, for images like these."""
        levels, stage = self._levels(like, sigma), self._stage(like)
        weights = self._weights(like, concavity)

        def gradient(x: Tensor) -> Tensor:
            planes = ops.stage(_planes(x, levels), weights, stage, 1, self.padding_mode)
            return _images(planes, x.shape) * levels

        def hessian_product(x: Tensor, v: Tensor) -> Tensor:
            given = _planes(x, levels), _planes(v), weights, stage, self.padding_mode
            return _images(ops.stage_product(*given), x.shape) * (levels > 0)

        return Smooth(gradient, hessian_product, self.lipschitz)

    def regularisation(self, sigma: Level, contrast: Level) -> Regularisation:
        """The `weight`, `level` and `concavity` of R with which `reconstruct` minimises.

        A has the norm 1, y has white noise of the level `sigma`, and `contrast` is the standard
        deviation of a first fit. Even without noise, what A loses leaves errors of a share of that.
        """
        sigma, contrast = torch.as_tensor(sigma), torch.as_tensor(contrast)
        level = torch.hypot(sigma, _OF_CONTRAST * contrast)
        return Regularisation((sigma / level).square() + _LEAST_WEIGHT, level, _CONCAVITY)

    def blocks(self) -> list[dict[str, Any]]:
        """Parameter groups for `WhitenedAdam`."""
        filters = [
            {"params": [weight], "row": weight.shape[1], "both_sides": True, "share": 0.12}
            for weight in self.op.weights
        ]
        return [*filters, {"params": [self.potentials]}]

    def arguments(self) -> dict[str, Any]:
        """What `from_arguments` needs to build a prior of this shape."""
        return {
            "op": self.op.arguments(),
            "sigma": self.scale,
            "weak_convexity": self.weak_convexity,
            "lipschitz": self.lipschitz,
        }

    @classmethod
    def from_arguments(cls, op: dict[str, Any], scale: Any = None, **options: Any) -> Self:
        return cls(AnalysisOperator(**op), **options)

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in list(self.arguments().items())[1:])


def _centred(x: Tensor) -> Tensor:
    """No filter sees the mean. It goes only to keep float32 precise under a large offset."""
    x = x.to(working_dtype(x.dtype))
    return x - x.detach().mean((2, 3), keepdim=True)


def _planes(x: Tensor, levels: Tensor | None = None) -> Tensor:
    """(B·C, 1, H, W), or with two planes if x is complex; in units of the levels that are not 0."""
    x = (x if levels is None else x / (levels + (levels == 0))).flatten(0, 1)
    return torch.stack([x.real, x.imag], 1) if x.is_complex() else x[:, None]


def _images(planes: Tensor, shape: torch.Size) -> Tensor:
    return (torch.complex(*planes.unbind(1)) if planes.shape[1] > 1 else planes).reshape(shape)
