"""Libraries that only some users install."""

import importlib
from typing import Any


class Unsupported(ValueError):
    """What is asked for is sound, but cannot be done here."""


def needed(module: str, extra: str, purpose: str) -> Any:
    """The module, or an error that says how to get it."""
    try:
        return importlib.import_module(module)
    except ImportError:
        package = module.partition(".")[0]
        raise Unsupported(
            f'{package} is needed for {purpose}: pip install "csaol_torch[{extra}]"'
        ) from None
