"""The frames of a video, through PyAV."""

import bisect
import functools
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...core.extras import needed
from ..adapters import Adapter, Recording, Region, gathered

NAME = "video"
SUFFIXES = (".avi", ".mp4", ".m4v", ".mov", ".mkv", ".webm")
# Only these demuxers are tried, since FFmpeg's playlists would open other files and addresses.
_CONTAINERS = {"format_whitelist": "avi,mov,matroska"}
_SLACK = 2.5  # frames by which a video may end before the time that its header states


class _Packet(NamedTuple):
    shown: int
    decoded: int
    is_key: bool
    is_corrupt: bool


class _Frames(NamedTuple):
    """The time stamps of all frames and of the key frames, and how a frame becomes an array."""

    stamps: list[int]
    keys: list[int]
    pixel_format: str
    quarter_turns: int


def _open(path: Path) -> Any:
    return needed("av", "video", "videos").open(str(path.absolute()), options=_CONTAINERS)


def _recordings(path: Path) -> list[Recording]:
    state = path.stat()
    return _indexed(path.absolute(), state.st_size, state.st_mtime_ns)


@functools.lru_cache(1)
def _indexed(path: Path, *state: int) -> list[Recording]:
    """Counting the frames takes a pass through the file, so the last count is kept."""
    with _open(path) as file:
        if not file.streams.video:
            return []
        stream, lost = file.streams.video[0], ("the sound",) * bool(file.streams.audio)
        packets = [
            _Packet(each.pts, each.dts, each.is_keyframe, each.is_corrupt)
            for each in file.demux(stream)
            if each.size and not each.is_discard
        ]
        timed = [] if "avi" in file.format.name else sorted(packets)  # AVI has only their order
        stamps, keys = [p.shown for p in timed], [p.shown for p in timed if p.is_key]
        period = 1 / float(stream.average_rate or stream.guessed_rate)
        last = stamps[-1] if stamps else packets[-1].decoded
        if any(p.is_corrupt for p in packets) or _ends_early(file, stream, last, period):
            raise ValueError("some of its frames are missing")
    with _open(path) as file:
        first = next(file.decode(video=0))
        frames = _Frames(stamps, keys, _pixel_format(first.format), round(first.rotation / 90))
        plane = _array(first, frames)
    axes, shape = "TYXS"[: 1 + plane.ndim], (len(packets), *plane.shape)
    read = functools.partial(_read, path, frames)
    return [Recording(plane.dtype, axes, shape, read, {"T": (period, "s")}, lost=lost)]


def _ends_early(file: Any, stream: Any, last: int, period: float) -> bool:
    if "avi" in file.format.name:
        return last + _SLACK < stream.frames
    if stream.duration:
        stated = float(stream.duration * stream.time_base)
    else:  # that of the whole file, which a sound may outlast
        stated = (file.duration or 0) / 1e6 * (len(file.streams) == 1)
    return float((last - (stream.start_time or 0)) * stream.time_base) + _SLACK * period < stated


def _pixel_format(own: Any) -> str:
    """Grey values stay as they are, and all else becomes RGB."""
    if own.name.startswith("gray"):
        return own.name
    return "rgb48le" if max(part.bits for part in own.components) > 8 else "rgb24"


def _array(frame: Any, frames: _Frames) -> np.ndarray:
    return np.rot90(frame.to_ndarray(format=frames.pixel_format), frames.quarter_turns)


def _read(path: Path, frames: _Frames, region: Region) -> np.ndarray:
    times, *inner = region
    decoded: Iterator[Any]
    with _open(path) as file:
        first = frames.stamps[times.start] if frames.stamps else 0
        # From the key frame before the last, since frames beside one may lean on earlier ones.
        if (key := bisect.bisect_right(frames.keys, first) - 2) > 0:
            file.seek(frames.keys[key], stream=file.streams.video[0])
            decoded = itertools.dropwhile(lambda frame: frame.pts < first, file.decode(video=0))
        else:
            decoded = itertools.islice(file.decode(video=0), times.start, None)
        wanted = itertools.islice(decoded, times.stop - times.start)
        return gathered((_array(frame, frames)[tuple(inner)] for frame in wanted), region)


_adapter = Adapter(NAME, _recordings)
series, header, opened, decode = _adapter.series, _adapter.header, _adapter.opened, _adapter.decode
