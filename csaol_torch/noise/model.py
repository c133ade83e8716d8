"""One description of an image's noise, for every part of the library."""

import dataclasses
import functools
import json
import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ..core import cosines, multilinear
from ..core.files import PathLike, atomic
from ..core.tables import in_pieces
from ..core.tensors import Array, as_batch, as_float, working_dtype
from . import clipping, files
from .clipping import UNCLIPPED, Limits
from .families.curve import Curve
from .families.gaussian import Gaussian
from .family import Family, family_named
from .files import FORMAT, VERSION


class NoiseWarning(UserWarning):
    """The fitted noise is doubtful, or what was removed does not look like noise."""


@dataclass(frozen=True, eq=False, repr=False)
class NoiseModel:
    """Noise as unit Gaussian components, mixed into channels and scaled by a level function.

    `laws` has a `Family` for each channel, or one for all, and `limits` the values at which each
    was clipped. `spectrum` is (components, 7, …, 7): the power in each cell of frequencies (see
    `core.cosines`), which is 1 for white noise. `mixing` is (channels, components). Without them
    the noise is white, and independent between the channels. `sigma_map` multiplies σ pixel by
    pixel. `doubts` are what `fit_noise` was unsure of. `denoise` multiplies the σ of each
    correlated component by its entry in `margins`, which a blind fit sets for the errors that it
    tends to.

    The methods take (*spatial), (C, *spatial) or (B, C, *spatial), and keep the shape.

    >>> noise = NoiseModel.of("poisson-gaussian", gain=4.0, variance=9.0)
    >>> noisy = noise.sample(torch.full((200, 200), 50.0))
    >>> round(noise.stabilize(noisy).std().item(), 1)
    1.0
    >>> print(noise)
    Poisson-Gaussian, variance 4 x value + 9; white
    """

    laws: tuple[Family, ...]
    spectrum: Tensor | None = None
    mixing: Tensor | None = None
    limits: tuple[Limits, ...] = (UNCLIPPED,)
    sigma_map: Tensor | None = None
    spatial_dims: int = 2
    doubts: tuple[str, ...] = ()
    margins: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        for name in ("spectrum", "mixing", "sigma_map"):
            if (given := getattr(self, name)) is not None:
                values = as_float(given).detach().cpu()
                if not (values.isfinite() & ((values >= 0) | (name == "mixing"))).all():
                    raise ValueError(f"the noise's {name} has negative, NaN or infinite values")
                object.__setattr__(self, name, values if name == "sigma_map" else values.double())
        cells = (cosines.CELLS,) * self.spatial_dims
        if self.spectrum is not None and self.spectrum.shape[1:] != cells:
            raise ValueError(
                f"a spectrum has the shape (components, {', '.join(map(str, cells))}), "
                f"not {tuple(self.spectrum.shape)}"
            )
        components = 1 if self.spectrum is None else len(self.spectrum)
        channels, mixed = (components, components) if self.mixing is None else self.mixing.shape
        if len({len(self.laws), len(self.limits), channels} - {1}) > 1 or components not in (
            1,
            mixed,
        ):
            raise ValueError(
                "the noise's `laws`, `limits`, `spectrum` and `mixing` differ in their channels"
            )

    @classmethod
    def of(cls, family: str, *, spatial_dims: int = 2, **parameters: Any) -> Self:
        """White noise of a `family`: "gaussian" or "rician" with `sigma`, "poisson-gaussian" with
        `gain` and `variance`, or "curve" with `values` and `sigmas`."""
        return cls((family_named(family)(**parameters),), spatial_dims=spatial_dims)

    @classmethod
    def joined(cls, channels: Sequence[Self]) -> Self:
        """One model for channels with independent noise, from a model for each."""
        one = torch.ones(1, 1, dtype=torch.float64, device="cpu")
        plain = all(noise.spectrum is None for noise in channels)
        maps = [noise.sigma_map for noise in channels if noise.sigma_map is not None]
        sigma_map = None
        if maps:
            even = torch.ones_like(maps[0])
            sigma_map = torch.stack(
                [even if n.sigma_map is None else n.sigma_map for n in channels]
            )
        return cls(
            tuple(noise.laws[0] for noise in channels),
            None if plain else torch.cat([noise.spectrum_along(one) for noise in channels]),
            limits=tuple(noise.limits[0] for noise in channels),
            sigma_map=sigma_map,
            spatial_dims=channels[0].spatial_dims,
            doubts=tuple(dict.fromkeys(doubt for noise in channels for doubt in noise.doubts)),
            margins=tuple((*noise.margins, 1.0)[0] for noise in channels),
        )

    @property
    def channels(self) -> int:
        """How many it describes; with 1 it serves any number alike."""
        spread = self.spectrum if self.mixing is None else self.mixing
        return max(len(self.laws), len(self.limits), 1 if spread is None else len(spread))

    @property
    def white(self) -> bool:
        """Whether neighbouring pixels are independent."""
        if self.spectrum is None:
            return True
        cells = self.spectrum.flatten(1)
        return bool((cells.amax(1) <= 1.001 * cells.amin(1)).all())

    @property
    def sigmas(self) -> list[float] | None:
        """Each channel's σ, if the noise is Gaussian and unclipped and the channels independent."""
        plain = [law.sigma for law in self.laws if isinstance(law, Gaussian)]
        simple = self.mixing is None and set(self.limits) == {UNCLIPPED}
        return plain if simple and len(plain) == len(self.laws) else None

    @property
    def is_constant(self) -> bool:
        """Whether each channel has one σ, at every brightness and place."""
        return self.sigma_map is None and all(isinstance(law, Gaussian) for law in self.laws)

    @property
    def aim(self) -> float:
        """The usual factor on σ with which it is removed."""
        return statistics.fmean((*self.margins, 1))

    def as_white(self, share: float) -> Self:
        """Noise of this share of the variance, independent between pixels and between channels."""
        each, powers = (
            self.for_channels(range(self.channels)),
            self.covariance().diagonal().tolist(),
        )
        pairs = zip(each.laws, powers, strict=True)
        laws = tuple(law.scaled(share * p) if share * p else Gaussian(0.0) for law, p in pairs)
        return dataclasses.replace(each, laws=laws, spectrum=None, mixing=None, margins=())

    def for_channels(self, channels: Sequence[int]) -> Self:
        """The model of an image made of these channels, which may repeat."""
        own = [0 if self.channels == 1 else channel for channel in channels]
        changes: dict[str, Any] = {
            name: tuple(values[c % len(values)] for c in own)
            for name, values in (("laws", self.laws), ("limits", self.limits))
        }
        if self.mixing is not None:
            changes["mixing"] = self.mixing[own]
        elif self.spectrum is not None and len(self.spectrum) > 1:
            changes["spectrum"] = self.spectrum[own]
            changes["margins"] = self.margins and tuple(
                self.margins[c % len(self.margins)] for c in own
            )
        if self.sigma_map is not None and self.sigma_map.ndim > self.spatial_dims:
            changes["sigma_map"] = self.sigma_map[[c % len(self.sigma_map) for c in channels]]
        return dataclasses.replace(self, **changes)

    def in_units(self, factors: Sequence[float], typical: Sequence[float]) -> Self:
        """The model for values that are multiplied by a factor for each channel.

        A level function that its family cannot express then is tabulated about the channel's
        `typical` value.
        """
        each, laws, limits = self.for_channels(range(len(factors))), [], []
        for law, (low, high), factor, value in zip(
            each.laws, each.limits, factors, typical, strict=True
        ):
            if (scaled := law.in_units(factor)) is None:
                values = value * np.concatenate([[0], np.geomspace(1 / 64, 64, 37)])
                sigmas = law.deviation(torch.from_numpy(values)).numpy()
                sigmas = sigmas.clip(min=1e-6 * sigmas.max())
                scaled = Curve(tuple(values * factor), tuple(sigmas * factor))
            laws.append(scaled)
            limits.append((low * factor, high * factor))
        return dataclasses.replace(each, laws=tuple(laws), limits=tuple(limits))

    def spectrum_along(self, basis: Tensor) -> Tensor:
        """(rows, *cells): the spectrum of each mixture of the stabilised channels in `basis`."""
        weights = (basis if self.mixing is None else basis @ self.mixing).square()
        cells = (cosines.CELLS,) * self.spatial_dims
        spectrum = weights.new_ones(1, *cells) if self.spectrum is None else self.spectrum
        return torch.tensordot(weights, spectrum.expand(weights.shape[1], *cells), 1)

    def covariance(self, channels: int | None = None) -> Tensor:
        """The covariance between a pixel's stabilised channels."""
        identity = torch.eye(channels or self.channels, dtype=torch.float64, device="cpu")
        mixing = identity if self.mixing is None else self.mixing
        if self.spectrum is None:
            return mixing @ mixing.T
        return (
            mixing
            * (self.spectrum * cosines.shares(self.spatial_dims)).flatten(1).sum(1)
            @ mixing.T
        )

    def correlations(self) -> list[float]:
        """Between neighbouring pixels along each spatial axis, over all channels."""
        if self.spectrum is None:
            return [0.0] * self.spatial_dims
        power = self.spectrum_along(
            torch.eye(self.channels, dtype=torch.float64, device="cpu")
        ).sum(0)
        same, next_to = cosines.covariances([0, 1]).split(1)
        axes = range(self.spatial_dims)
        found = [
            multilinear.multiply(power, [next_to if n == axis else same for n in axes])
            for axis in (-1, *axes)
        ]
        return [float(value / found[0].clamp(min=1e-300)) for value in found[1:]]

    def require_fits(self, batch: Tensor) -> None:
        """Raise unless this can be the noise of (B, C, *spatial)."""
        if self.channels not in (1, batch.shape[1]):
            raise ValueError(
                f"the noise is for {self.channels} channels, but the image has {batch.shape[1]}"
            )
        if self.sigma_map is not None and self.sigma_map.shape not in (
            batch.shape[1:],
            batch.shape[2:],
        ):
            raise ValueError(
                f"the map of sigma has shape {tuple(self.sigma_map.shape)}, but the image "
                f"{tuple(batch.shape[1:])}"
            )

    def in_dimensions(self, spatial_dims: int) -> Self:
        """The model of this noise's slices, or of a stack of independent images with it."""
        if spatial_dims == self.spatial_dims:
            return self
        spectrum = self.spectrum
        while spectrum is not None and spectrum.ndim - 1 != spatial_dims:
            if spectrum.ndim - 1 > spatial_dims:
                spectrum = spectrum.movedim(1, -1) @ cosines.shares(1)
            else:
                spectrum = torch.stack([spectrum] * cosines.CELLS, 1)
        return dataclasses.replace(self, spectrum=spectrum, spatial_dims=spatial_dims)

    def _by_channel(
        self, values: Array, function: Callable[[Family, Limits, Tensor], Tensor]
    ) -> Tensor:
        values = as_float(values)
        if values.is_complex():
            raise ValueError("a noise model takes the real and the imaginary part one by one")
        batch = as_batch(values, self.spatial_dims, finite=False).to(working_dtype(values.dtype))
        self.require_fits(batch)
        result = torch.empty_like(batch, memory_format=torch.contiguous_format)
        for index, (source, target) in enumerate(
            zip(batch.flatten(0, 1), result.flatten(0, 1), strict=True)
        ):
            law, limits = self.laws[index % len(self.laws)], self.limits[index % len(self.limits)]
            in_pieces(functools.partial(function, law, limits), source, target)
        return result.reshape(values.shape)

    def deviation(self, clean: Array) -> Tensor:
        """The noise's standard deviation at each pixel, before any clipping."""
        result = self._by_channel(clean, lambda law, _, x: law.deviation(x))
        batch = as_batch(result, self.spatial_dims, finite=False)
        levels = self.covariance(batch.shape[1]).diagonal().sqrt().to(batch)
        batch *= levels.view(-1, *[1] * self.spatial_dims)
        return result if self.sigma_map is None else result * self.sigma_map.to(result)

    def level_variance(self, clean: Tensor) -> Tensor:
        """The variance that the level functions give, before the spectrum, the mixing and a map."""
        return self._by_channel(clean, lambda law, _, x: law.deviation(x).square_())

    def from_expected(self, mean: Tensor) -> Tensor:
        """The true values whose noisy values have these means, despite clipping or a bias."""
        if set(self.limits) == {UNCLIPPED} and all(law.unbiased for law in self.laws):
            return mean
        return self._by_channel(mean, lambda law, limits, x: clipping.from_expected(x, law, limits))

    def stabilize(self, noisy: Array) -> Tensor:
        """Values whose noise has σ ≈ 1 at every brightness, or σ ≈ `sigma_map`."""
        return self._by_channel(noisy, lambda law, _, y: law.stabilize(y))

    def invert(self, denoised: Array) -> Tensor:
        """The true values whose stabilised noisy values have these means.

        It is not the inverse function: it also takes off the bias of the transform and of clipping.
        """
        return self._by_channel(
            denoised, lambda law, limits, mean: law.invert(clipping.unclipped(mean, law, limits))
        )

    def stabilized_mean(self, clean: Array) -> Tensor:
        """The mean of the stabilised noisy values, which `invert` takes to `clean`."""
        mean = wanted = self.stabilize(clean)
        for _ in range(3):
            mean = mean + wanted - self.stabilize(self.invert(mean))
        return mean

    def unit_noise(self, shape: Sequence[int], generator: torch.Generator) -> Tensor:
        """Gaussian noise of shape (B, C, *spatial), like this noise once it is stabilised."""
        count, channels, *sizes = shape
        components = channels if self.mixing is None else self.mixing.shape[1]
        noise = torch.randn(
            count, components, *sizes, generator=generator, dtype=torch.float32, device="cpu"
        )
        if self.spectrum is not None:
            power, axes = (
                cosines.on_fourier_grid(self.spectrum.float(), sizes),
                tuple(range(2, len(shape))),
            )
            # A small grid does not fill the cells in their exact shares.
            wanted = (self.spectrum * cosines.shares(self.spatial_dims)).flatten(1).sum(1)
            gains = wanted.float() / (power.flatten(1).mean(1) + 1e-30)
            power = power * gains.view(-1, *[1] * len(sizes))
            noise = torch.fft.ifftn(torch.fft.fftn(noise, dim=axes) * power.sqrt(), dim=axes).real
        if self.mixing is not None:
            noise = torch.einsum("ck,bk...->bc...", self.mixing.float(), noise)
        return noise if self.sigma_map is None else noise * self.sigma_map.float()

    def sample(self, clean: Array, *, seed: int = 0) -> Tensor:
        """`clean` under this noise, seeded and the same on every device."""
        clean, generator = as_float(clean), torch.Generator().manual_seed(seed)
        self.require_fits(batch := as_batch(clean, self.spatial_dims))
        unit = self.unit_noise(batch.shape, generator).to(batch)
        plain = self.spectrum is None and self.mixing is None and self.sigma_map is None
        channels = [
            self.laws[c % len(self.laws)]
            .sample(batch[:, c], unit[:, c], generator if plain else None)
            .clamp(*self.limits[c % len(self.limits)])
            for c in range(batch.shape[1])
        ]
        return torch.stack(channels, 1).reshape(clean.shape)

    def to_dict(self) -> dict[str, Any]:
        """JSON values, which `from_dict` takes."""
        arrays = {name: getattr(self, name) for name in ("spectrum", "mixing", "sigma_map")}
        return {
            "format": FORMAT,
            "version": VERSION,
            "summary": str(self),
            "laws": [{"family": law.name, **vars(law)} for law in self.laws],
            "limits": [[None if math.isinf(v) else v for v in pair] for pair in self.limits],
            "spatial_dims": self.spatial_dims,
            "doubts": list(self.doubts),
            "margins": list(self.margins),
            **{name: None if array is None else array.tolist() for name, array in arrays.items()},
        }

    @classmethod
    def from_dict(cls, entries: dict[str, Any]) -> Self:
        """The inverse of `to_dict`. A ValueError names the field that is wrong."""
        return cls(**files.arguments(entries))

    def save(self, path: PathLike) -> None:
        """Write a JSON file, whole or not at all."""
        with atomic(path) as temporary:
            temporary.write_text(json.dumps(self.to_dict()), encoding="utf-8")

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read what `save`, `csaol noise` or `csaol denoise --report` wrote."""
        text = Path(path).read_bytes()
        try:
            entries = json.loads(text)
            in_report = isinstance(entries, dict) and "noise" in entries
            return cls.from_dict(entries["noise"] if in_report else entries)
        except (RecursionError, ValueError) as error:
            raise ValueError(f"{path} is not a noise model that can be read: {error}") from error

    def __str__(self) -> str:
        laws = [str(law) for law in self.laws]
        parts = [
            laws[0] if len(set(laws)) == 1 else " / ".join(laws[:4] + ["..."] * (len(laws) > 4))
        ]
        between = " and ".join(f"{value:.2f}" for value in self.correlations())
        parts.append("white" if self.white else f"neighbours correlate by {between}")
        covariance = self.covariance().numpy()
        levels = np.sqrt(covariance.diagonal()) + 1e-30
        shared = (covariance / np.outer(levels, levels))[np.triu_indices(len(levels), 1)]
        if len(shared) and np.abs(shared).max() > 0.1:
            parts.append(f"channels correlate by up to {shared[np.abs(shared).argmax()]:.2f}")
        if bounds := sorted({v for pair in self.limits for v in pair if math.isfinite(v)}):
            parts.append(f"clipped at {' and '.join(f'{value:g}' for value in bounds[:4])}")
        if self.sigma_map is not None:
            parts.append(
                f"times a map from {self.sigma_map.min():.3g} to {self.sigma_map.max():.3g}"
            )
        return "; ".join(parts)

    def __repr__(self) -> str:
        return f"NoiseModel({self})"
