"""Remove text from a photograph, with a dictionary learned on two other photographs."""

import numpy as np
import torch
from PIL import Image, ImageDraw
from skimage import color, data
from torch.nn.functional import fold, unfold

import csaol_torch as cs
from csaol_torch import plots


def main(size=320, steps=300, out="results/remove_text.png"):
    stream = cs.PatchStream(
        [color.rgb2gray(get()) for get in (data.astronaut, data.coffee)], (8, 8)
    )
    atoms = cs.learn_dictionary(stream, 256, method="alternating", penalty=0.15, steps=steps)

    clean = torch.from_numpy(data.camera())[None, 40 : 40 + size, 120 : 120 + size].float()
    page = Image.new("1", (size, size))
    words = "Every patch is a sum of a few atoms, also under the ink.\n" * 16
    ImageDraw.Draw(page).text((2, 2), words, fill=1, font_size=14, spacing=8)
    known = ~torch.from_numpy(np.array(page))
    damaged = torch.where(known, clean, 255)

    patches, seen = (unfold(t[None], 8)[0].T for t in (damaged, known[None].float()))
    means = (patches * seen).sum(1, keepdim=True) / seen.sum(1, keepdim=True).clamp(min=1)
    codes = cs.sparse_code(patches - means, atoms, penalty=5.0, mask=seen)
    estimates = codes @ atoms + means
    total, count = (fold(t.T, (size, size), 8) for t in (estimates, torch.ones_like(estimates)))
    restored = torch.where(known, damaged, total / count)

    before, after = cs.psnr(damaged, clean), cs.psnr(restored, clean)
    pictures = {f"with text: {before:.1f} dB": damaged, f"restored: {after:.1f} dB": restored}
    plots.write(plots.panels(pictures, (0, 255)), out)
    print(*pictures, f"wrote {out}", sep="\n")
    return before, after


if __name__ == "__main__":
    main()
