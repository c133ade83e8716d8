"""The library's messages, as sentences that name a panel's fields in place of keywords."""

import re

_ADVICE = {
    r"with stripes=.*": "with “Stripes”, under “More options”",
    r"give --axes (\w+) \(axes='\w+'\)": r"type \1 as the axes",
    r" or give the noise|; give sigma": "",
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
