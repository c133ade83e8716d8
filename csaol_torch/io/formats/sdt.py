"""Becker & Hickl's lifetime images, through sdtfile, which reads a file whole."""

from pathlib import Path

from ...core.extras import needed
from ..adapters import SETTINGS, Adapter, Recording, bin_names

NAME = "sdt"
SUFFIXES = (".sdt",)


def _recordings(path: Path) -> list[Recording]:
    with needed("sdtfile", "flim", "SDT files").SdtFile(path) as file:
        blocks = [pair for pair in zip(file.data, file.times, strict=True) if pair[0].ndim > 2]
        lost = SETTINGS, *["its blocks that are no images"] * (len(blocks) < len(file.data))
    return [
        Recording(
            counts.dtype, "YXC".rjust(counts.ndim, "P"), counts.shape, counts.__getitem__,
            metadata=bin_names(times * 1e9, "ns"), lost=lost,
        )
        for counts, times in blocks
    ]  # fmt: skip


_adapter = Adapter(NAME, _recordings)
series, header, decode = _adapter.series, _adapter.header, _adapter.decode
