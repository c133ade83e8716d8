"""Where each input of a restoring command goes, and how its result is written."""

import errno
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from jsonargparse import Namespace

from ..core.devices import holding
from ..core.files import shortened, writing
from ..core.tensors import require_non_negative
from ..io.folders import contents, files_in, image_files
from ..io.formats import claimant, suffixes, written_in_place_of
from ..io.info import ImageInfo
from ..io.named import Image, open_series, stacked
from ..io.writing import check_format, require_one_file, write_image
from ..models.defaults import is_speed
from ..models.files import load
from . import reports
from .ahead import OneAhead
from .common import for_each_file
from .devices import choose_device
from .messages import report
from .outputs import IMAGE, Kind, check_outputs, check_store, is_remembered, remember

Restore = Callable[[], Image]
Planner = Callable[[Image], Restore]
Stream = Callable[[Image, Path], None]
Header = Callable[[Image], ImageInfo]
_NOT_WORTH_A_WORD = ("thumbs.db", "desktop.ini", "dicomdir")
_NO_ROOM = errno.EFBIG, errno.ENOSPC, errno.EDQUOT
_REPORT_ENDING = len(".99999.residual.png")
_MOST_ON_HOST = 2**24  # values of a file that is read ahead, and planned on the host


class _Opened(NamedTuple):
    """A file's series, the other files that they lie in, and what restores each in memory."""

    images: Sequence[Image]
    members: set[Path]
    restores: list[Restore]


class FileJobs:
    """A folder keeps its structure; what lies in `--out` is no input."""

    def __init__(self, options: Namespace) -> None:
        for level in options.sigma or ():
            require_non_negative(sigma=level)
        require_non_negative(strength=options.strength)
        self.options, self.device = options, choose_device(options.device)
        self.dtype = _dtype(options.dtype)
        named = options.model is not None and not is_speed(options.model)
        self.model = load(options.model, device=self.device) if named else options.model
        source, out, folder = options.input, options.out, options.report
        self.stack = _to_stack(source, out) if options.stack else []
        files = [source] if self.stack else image_files(source)
        inner = [path.resolve() for path in (out, folder) if path and self._inside(path)]
        skipped = {f for f in files if _lies_in(f, inner)}
        # A store, or a series that goes into one file, is a single image.
        whole = files == [source] and (_is_store(source) or _is_image(out))
        single = whole or not source.is_dir()
        root = source.parent if single else source
        names = {file: file.relative_to(root) for file in files if file not in skipped}
        if not names:
            raise ValueError(f"{source} has no images outside {out}")
        into = not single or (out.is_dir() and not _is_image(out) and not _is_store(out))
        self.targets = {f: _writable(out / name) if into else out for f, name in names.items()}
        self.reports = {f: _report_stem(folder, f, name) for f, name in names.items() if folder}
        self.covered: dict[Path, Path] = {}
        self._pending: list[Callable[[], None]] = []
        self._check(skipped)
        if not single:
            self._name_others([f for f in contents(source).others if not _lies_in(f, inner)])

    def _check(self, skipped: set[Path]) -> None:
        options, outputs = self.options, dict[Path, Kind]()
        if len(set(self.targets.values())) < len(self.targets):
            raise ValueError(f"two files of {options.input} would get one name in {options.out}")
        for source, target in self.targets.items():
            if _names_a_store(target):
                unknown = [file for file in skipped if not is_remembered(file)]
                check_store(target, options.overwrite, [*self.targets, *self.stack, *unknown])
            elif source.is_dir() and not _is_image(target):
                outputs |= {target / file.name: IMAGE for file in _files_of(source)}
            else:
                outputs[target] = IMAGE
        for stem in self.reports.values():
            outputs |= reports.paths(stem)
        written = {path.resolve() for path in outputs}
        lying = [file for image in skipped for file in _files_of(image)]
        at_risk = [f for f in lying if f.resolve() in written and not is_remembered(f)]
        read = [options.get(name) for name in ("model", "noise", "mask", "kernel", "dark", "flat")]
        originals = self.stack or [file for image in self.targets for file in _files_of(image)]
        check_outputs(outputs, options.overwrite, read, [*originals, *at_risk])

    @staticmethod
    def _name_others(files: list[Path]) -> None:
        if files := [file for file in files if file.name.lower() not in _NOT_WORTH_A_WORD]:
            kinds = {file.suffix.lower(): file.name for file in reversed(files)}
            shown = sorted(kinds.values())[:5]
            more = ", ..." * (len(files) > len(shown))
            count = f"{len(files)} file{'s' * (len(files) > 1)}"
            report("note", f"skipped {count} of no known image format: {', '.join(shown)}{more}")

    def _inside(self, path: Path) -> bool:
        return self.options.input.resolve() in path.resolve().parents

    @property
    def all_stores(self) -> bool:
        return all(map(_names_a_store, self.targets.values()))

    def note(self, written: Path) -> None:
        if self._inside(written) and self.options.out.resolve() != self.options.input.resolve():
            for file in [written] if _is_store(written) else _files_of(written):
                remember(file)

    def afterwards(self, action: Callable[[], None]) -> None:
        """Do this once the present file's result is written, so that a failure cannot cost it."""
        self._pending.append(action)

    def run(self, plan: Planner, stream: Stream, header: Header) -> int:
        """`stream` serves where the target is a Zarr store. `header` foretells a result's.

        While a file is restored, the next is read and planned, unless one thread must do both.
        """
        following = dict(itertools.pairwise(self.targets)) if _overlaps(self.device) else {}
        with OneAhead(functools.partial(self._opened, plan=plan, header=header)) as ahead:
            failures = for_each_file(
                list(self.targets),
                lambda file: self._one(file, ahead, following.get(file), stream),
                self.options.quiet,
            )
        count = len(self.targets) - len(self.targets.keys() & self.covered.keys())
        if len(self.targets) > 1:
            print(f"wrote {count - failures} of {count} files to {self.options.out}")
        elif not failures:
            print(f"wrote {next(iter(self.targets.values()))}")
        return int(failures > 0)

    def _opened(self, source: Path, plan: Planner, header: Header) -> _Opened:
        axes, target = self.options.axes, self.targets[source]
        if self.stack:
            images: Sequence[Image] = [stacked(source, self.stack, self.options.stack, axes)]
        else:
            images = open_series(source, axes=axes)
        require_one_file(
            [check_format(target, like=header(each), dtype=self.dtype) for each in images]
        )
        members = {file for each in images for file in each.info.members} - {source}
        if _names_a_store(target):
            return _Opened(images, members, [])
        if not source.is_dir():
            check_outputs({target: IMAGE}, self.options.overwrite, (), members)
        if sum(math.prod(each.shape) for each in images) <= _MOST_ON_HOST:
            return _Opened(images, members, [plan(i.with_values(i.read())) for i in images])

        def late(image: Image) -> Image:
            values = image.read()
            return plan(image.with_values(values.to(holding(values.dtype, self.device))))()

        return _Opened(images, members, [functools.partial(late, image) for image in images])

    def _one(
        self, source: Path, ahead: OneAhead[_Opened], following: Path | None, stream: Stream
    ) -> None:
        if source in self.covered:
            report("note", f"{source} is part of {self.covered[source]}, and is written with it")
            return
        self._pending.clear()
        (images, members, restores), target = ahead.take(source), self.targets[source]
        if _names_a_store(target):
            with writing(target, only=_NO_ROOM):
                stream(images[0], target)
        else:
            is_own = following not in members and following not in self.covered
            with ahead.preparing(following if is_own else None):
                results = [restore() for restore in restores]
            write_image(target, results, dtype=self.dtype)
        self.covered |= dict.fromkeys(members, source)
        self.note(target)
        while self._pending:
            self._pending.pop(0)()


def _to_stack(folder: Path, out: Path) -> list[Path]:
    """The folder's files, less the results of earlier runs."""
    if not _is_image(out):
        raise ValueError(f"--stack makes one image, so --out must name a file, as {out}.ome.tif")
    files = files_in(folder)
    return [file for file in files if not is_remembered(file)] or files


def _overlaps(device: torch.device) -> bool:
    return device.type != "cpu" or torch.get_num_threads() > 1


def _lies_in(file: Path, folders: list[Path]) -> bool:
    return any(file.resolve().is_relative_to(folder) for folder in folders)


def _report_stem(folder: Path, file: Path, name: Path) -> Path:
    return folder / name.parent / shortened(name.name or file.resolve().name, _REPORT_ENDING)


def _names_a_store(path: Path) -> bool:
    return path.name.lower().endswith(".zarr")


def _is_store(path: Path) -> bool:
    return path.is_dir() and getattr(claimant(path), "NAME", None) == "zarr"


def _is_image(path: Path) -> bool:
    return path.name.lower().endswith(suffixes())


def _files_of(image: Path) -> list[Path]:
    if not image.is_dir():
        return [image]
    return [] if _is_store(image) else claimant(image).owns(image)


def _writable(path: Path) -> Path:
    return path.with_suffix(suffix) if (suffix := written_in_place_of(path)) else path


def _dtype(name: str | None) -> Any:
    known = ["uint8", "int8", "uint16", "int16", "uint32", "int32", "float16", "float32", "float64"]
    if name not in (None, *known):
        raise ValueError(f"--dtype must be one of {', '.join(known)}, not {name!r}")
    return name
