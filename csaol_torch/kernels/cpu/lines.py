"""The rings of padded lines that dense filters read their patches from, and add them back to."""

from typing import Any

from .simd import Code
from .symbols import Index, Offset, Pointer

WIDEST_KEPT_ROW = 128  # pixels: a strip's width where a row's operands are kept for the weights
WIDEST_ROW = 1024  # pixels, elsewhere


class LineRings:
    """The part of a tracer for `bands` that only moves lines.

    Its `buffers` have the `lines` of all sources, the `ring` of unfinished ones, and one `output`.
    """

    def __init__(self, code: Code, row: Any, buffers: Any, pitch: Index, dilation: Index) -> None:
        self.code, self.row, self.stage, self.buffers = code, row, row.stage, buffers
        self.pitch, self.dilation, self.size = pitch, dilation, code.machine.block

    def begin_strip(self, width: Index) -> None:
        self.width, self.blocks = width, (width + (self.size - 1)) // self.size

    def incoming(self, slot: Offset, stream: Offset) -> Pointer:
        streams = self.row.sources * self.stage.planes
        return self.buffers.lines + (slot * streams + stream) * self.pitch

    def outgoing(self, slot: Offset, plane: Offset) -> Pointer:
        return self.buffers.ring + (slot * self.stage.planes + plane) * self.pitch

    def take_line(self, slot: Offset) -> None:
        """Lines are read where they came in."""

    def give_line(self, tap: Offset, slot: Offset) -> Pointer:
        """Finish the padded line in `slot`. Its planes are `pitch` apart."""
        finished = self.outgoing(slot, 0)
        for block in self.code.loop(self.stage.planes * self.pitch // self.size):
            self.buffers.output[block], finished[block] = finished[block], 0
        return self.buffers.output
