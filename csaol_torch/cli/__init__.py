"""The `csaol` command. A command's module, and so torch, is imported only once it is to run."""

import gc
import importlib
import io
import sys
import warnings
from argparse import ArgumentError
from collections.abc import Sequence

from .arguments import COMMANDS, parse
from .messages import MISTAKES, report


def program() -> None:
    """`main` as a process of its own. Searching torch's objects for garbage would take a second."""
    gc.set_threshold(100_000)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a Windows pipe's code page lacks most letters
            stream.reconfigure(errors="backslashreplace")
    status = main()
    gc.freeze()
    sys.exit(status)


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command. Returns 0, 1 if anything failed, 2 for bad arguments, 130 on Ctrl-C."""
    try:
        command, options = parse(sys.argv[1:] if argv is None else list(argv))
    except (ArgumentError, *MISTAKES) as error:
        report("error", error)
        return 2
    try:
        module = importlib.import_module(f".{COMMANDS[command].module}", __package__)
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *args, **kwargs: report("warning", message)
            return getattr(module, command.replace("-", "_"))(options) or 0
    except MISTAKES as error:
        report("error", error)
        return 1
    except KeyboardInterrupt:
        report("error", "interrupted")
        return 130
