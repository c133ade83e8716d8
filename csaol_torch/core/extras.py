"""Libraries that only some users install."""

import importlib
from typing import Any


def needed(module: str, extra: str, purpose: str) -> Any:
    """The module, or an error that says how to get it."""
    try:
        return importlib.import_module(module)
    except ImportError:
        package = module.partition(".")[0]
        raise ValueError(
            f'{package} is needed for {purpose}: pip install "csaol_torch[{extra}]"'
        ) from None
