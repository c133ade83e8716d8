"""The library's messages as sentences that name a panel's fields, and the numbers typed there."""

import re

_ADVICE = {
    r"with stripes=.*": "with “Stripes”, under “More options”",
    r"give --axes (\w+) \(axes='\w+'\)": r"type \1 as the axes",
    r"or give the noise": "or state it under “Noise”",
    r"give sigma, or the noise of a flatter picture from this instrument": (
        "under “Noise”, choose “Known σ”, or the file of a flatter picture from this instrument"
    ),
    r"give sigma": "under “Noise”, choose “Known σ”",
    r"say that the noise is poisson-gaussian": "choose “Photon counts” under “Noise”",
    r"if this fit is given as the noise": "if “Noise” states it",
    r"give --spacing ([ZYX ]+) in µm.*": r"type it above in µm, as \1",
    r"--wavelength has (\d+) values": r"there are \1 wavelengths",
    r"; raise max_iterations or tolerance": "",
}


def sentence(message: str) -> str:
    for pattern, words in _ADVICE.items():
        message = re.sub(pattern, words, message)
    first, space, rest = message.partition(" ")
    if first.isalpha() and first.islower():  # not a file's name
        first = first.capitalize()
    return f"{first}{space}{rest}".rstrip(".") + "."


def numbers_in(text: str, name: str) -> list[float]:
    """Numbers with spaces between them. "0,5" is refused, as it could be one or two."""
    try:
        return [float(word.rstrip(",")) for word in text.split()]
    except ValueError:
        raise ValueError(
            f"{name} takes numbers such as 0.5, with spaces between them, not “{text}”"
        ) from None
