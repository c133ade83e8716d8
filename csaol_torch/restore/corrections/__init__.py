"""The corrections, from the outermost to the innermost. A new one is a file and an entry here."""

from .alignment import Alignment
from .base import Correction
from .binning import Binning
from .calibration import Calibration
from .complex_parts import ComplexParts
from .drifting_slices import DriftingSlices
from .faint_flux import FaintFlux
from .fixed_pattern import FixedPattern
from .frame_flux import FrameFlux
from .guard import Guard
from .holes import Holes
from .hot_pixels import HotPixels
from .missing import Missing
from .mosaic import Mosaic
from .phase import Phase
from .repeats import Repeats
from .stripes import Stripes
from .variance_stabilisation import VarianceStabilisation

# The noise and the model are chosen for what these leave.
BEFORE_THE_FIT: tuple[type[Correction], ...] = (
    Missing,
    Mosaic,
    Calibration,
    Phase,
    Repeats,
    Stripes,
    FixedPattern,
)

# These are planned once the noise is known, all on the series that the fit saw.
AFTER_THE_FIT: tuple[type[Correction], ...] = (
    ComplexParts,
    FrameFlux,
    FaintFlux,
    Binning,
    VarianceStabilisation,
    Holes,
    HotPixels,
    Guard,
    DriftingSlices,
    Alignment,
)
