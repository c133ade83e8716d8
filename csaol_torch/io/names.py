"""Tell the images in a file from the arrays that describe or calibrate them, by their names."""

import re

# The words in the names of arrays that describe an image's pixels, and of calibration frames.
_DESCRIBING = re.compile(
    r"(ERR|ERROR|I?VAR|INVVAR|VARIANCE|COVAR|STAT|SIG|SIGMA|STD|STDDEV|RMS|UNC|UNCERT|UNCERTAINTY"
    r"|R?NOISE|WHT|WGT|WEIGHT|W(?=MAP)|(PIXEL|GROUP)?DQ|QUAL|QUALITY|(BIT|PIX)?MASK|MSK|FLAG|BPM"
    r"|BADPIX|CON|CTX|CONTEXT|COVERAGE|AREA|N?SAMP|(EXP)?TIME|EXP(?=MAP)|WCSDVARR|D2IMARR|WAVE"
    r"|WAVELENGTH|PSF|SEG|SEGM|SEGMENTATION)(S|MAP|IMG)?"
)
_CALIBRATING = re.compile(r"(BKG|BKGD|BACKGROUND|FLAT|FLATFIELD|DARK|BIAS)(MAP|IMG)?")
_CALIBRATED = {"SUB", "SUBTRACTED", "CORR", "CORRECTED"}


def is_science(name: str) -> bool:
    """
    >>> [is_science(name) for name in ("SIGNAL", "VAR_POISSON", "EXPOSURE2", "FLAT1", "BKG_SUB")]
    [True, False, True, False, True]
    """
    words = re.findall("D2IMARR|[A-Z]+", name.upper())
    # Without a number, it is a map of the exposure time.
    describing = name.upper() in ("EXP", "EXPOSURE") or any(map(_DESCRIBING.fullmatch, words))
    calibrating = any(map(_CALIBRATING.fullmatch, words)) and not _CALIBRATED.intersection(words)
    return not (describing or calibrating)
