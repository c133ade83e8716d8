"""Earlier import paths. Each gives the very module that now holds its names."""

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

_CORE = "cost files metrics multilinear oblique padding solvers tensors theory"
_DENOISING = "arrangement removal residuals"
MOVED = {
    **{name: f"core.{name}" for name in _CORE.split()},
    "checkpoint": "models.files",
    "poisson": "noise.poisson",
    "data.images": "io.images",
    "data.formats": "io.formats",
    "data.formats.info": "io.info",
    **{f"data.formats.{n}": f"io.formats.{n}" for n in ("nifti", "npy", "pictures", "tiff")},
    **{f"restore.{n}": f"restore.denoising.{n}" for n in _DENOISING.split()},
    **{f"restore.{n}": f"restore.inverse.{n}" for n in ("deconvolution", "splitting")},
    **{f"restore.{n}": f"restore.large.{n}" for n in ("blocks", "streaming")},
    "restore.batches": "restore.denoising.report",
    "restore.plans": "restore.denoising.plan",
    "restore.lazy": "restore.large.dask_arrays",
    "restore.models": "restore.model_choice",
}
_TARGETS = {f"{__package__}.{old}": f"{__package__}.{new}" for old, new in MOVED.items()}


class _Redirection:
    """A finder and loader for `sys.meta_path`, so that nothing is imported before it is used."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in _TARGETS else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(_TARGETS[module.__name__])


def install() -> None:
    sys.meta_path.insert(0, _Redirection())
