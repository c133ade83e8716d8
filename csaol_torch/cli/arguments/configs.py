"""Config files are UTF-8 under every locale, and an error in one names it."""

import os
from argparse import ArgumentError
from pathlib import Path
from typing import Any

from jsonargparse import ArgumentParser, Namespace


class Parser(ArgumentParser):
    def parse_path(self, path: Any, *arguments: Any, **settings: Any) -> Namespace:
        try:
            content = Path(path).read_text(encoding="utf-8-sig")
            options = self.parse_string(content, path, *arguments, **settings)
        except UnicodeDecodeError:
            raise ValueError(f"{path} is not UTF-8 text; save it in that encoding") from None
        except ArgumentError as error:
            raise ValueError(f"{path}: {error}") from error
        return Namespace({name: _as_typed(value) for name, value in vars(options).items()})


def _as_typed(value: Any) -> Any:
    """A file's name that the locale cannot spell, as its UTF-8 bytes on a command line would be."""
    if isinstance(value, list):
        return [_as_typed(each) for each in value]
    if isinstance(value, str | Path):
        try:
            os.fsencode(value)
        except UnicodeEncodeError:
            return type(value)(os.fsdecode(str(value).encode()))
    return value
