"""The corrections, from the outermost to the innermost. A new one is a file and an entry here."""

from .base import Correction
from .complex_parts import ComplexParts
from .guard import Guard
from .holes import Holes
from .hot_pixels import HotPixels
from .missing import Missing
from .repeats import Repeats
from .stabilising import Stabilising

# The noise and the model are chosen for what these leave.
BEFORE_THE_FIT: tuple[type[Correction], ...] = (Missing, Repeats)

# These are planned once the noise is known, all on the series that the fit saw.
AFTER_THE_FIT: tuple[type[Correction], ...] = (ComplexParts, Stabilising, Holes, HotPixels, Guard)
