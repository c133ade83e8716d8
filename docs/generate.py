"""Write the reference pages from the code and, with --pictures, the manual's pictures."""

import argparse
import inspect
from pathlib import Path

import torch
from skimage import data

import csaol_torch as cs
from csaol_torch import plots
from csaol_torch.cli.arguments import COMMANDS

DOCS = Path(__file__).parent


def signature(name, item):
    parameters = [
        p.replace(annotation=p.empty)
        for p in inspect.signature(item).parameters.values()
        if p.name != "self"
    ]
    return f"`{name}{inspect.Signature(parameters)}`"


def description(item):
    prose, _, example = inspect.cleandoc(item.__doc__).partition("\n\n>>>")
    return prose + (f"\n\n```pycon\n>>>{example}\n```" if example else "")


def api():
    parts = ["# API\n\nEvery name is an attribute of `csaol_torch`."]
    for name in sorted(cs.__all__, key=str.lower):
        item = getattr(cs, name)
        parts.append(f"## {name}")
        if not (inspect.isclass(item) and issubclass(item, Warning)):
            parts.append(signature(name, item.__init__ if inspect.isclass(item) else item))
        parts.append(description(item))
        members = []
        for key, member in vars(item).items() if inspect.isclass(item) else ():
            kinds = property, classmethod, type(api)
            if not key.startswith("_") and isinstance(member, kinds) and member.__doc__:
                head = (
                    f"`{key}`"
                    if isinstance(member, property)
                    else signature(key, getattr(item, key))
                )
                members.append(f"- {head}: {' '.join(member.__doc__.split())}")
        parts += ["\n".join(members)] * bool(members)
    return "\n\n".join(parts) + "\n"


def commands():
    parts = [
        "# Commands\n\n`python -m csaol_torch` is the same program as `csaol`. Progress and errors "
        "go to stderr. The exit\nstatus is 0 for success, 1 if anything failed or a file was "
        "skipped, 2 for bad arguments and 130\nafter Ctrl-C."
    ]
    for name, command in COMMANDS.items():
        rows = ["| argument | default | meaning |", "| --- | --- | --- |"]

        def add(flag, rows=rows, **options):
            needed = options.get("required") or not flag.startswith("-")
            default = "required" if needed else options.get("default", "")
            rows.append(
                f"| `{flag}{' …' * ('nargs' in options)}` | {default} | {options['help']} |"
            )

        command.declare(add)
        parts += [f"## csaol {name}", f"{command.summary.capitalize()}.", "\n".join(rows)]
    return "\n\n".join(parts) + "\n"


def pictures():
    def write(name, images, limits=(0, 255), size=2.6):
        plots.write(plots.panels(images, limits, size=size), DOCS / "images" / name, dpi=100)

    def scored(images, clean):
        return {f"{name}: {cs.psnr(image, clean):.1f} dB": image for name, image in images.items()}

    torch.manual_seed(0)
    wide = torch.from_numpy(data.camera()[58:326, 122:390]).float()
    clean = wide[6:-6, 6:-6]
    noisy = cs.add_noise(clean, 25)
    results = {name: cs.denoise(noisy, 25, name) for name in ("operator-v1", "grey-v3")}
    write("denoising.jpg", scored({"noisy": noisy, **results}, clean), size=3)

    known, kernel = torch.rand(clean.shape) < 0.3, torch.eye(13) / 13
    blurred = cs.add_noise(torch.conv2d(wide[None], kernel[None, None])[0], 2)
    results = {"30% known": clean * known, "inpainted": cs.inpaint(clean * known, known)}
    results |= {"blurred": blurred, "deblurred": cs.deblur(blurred, kernel)}
    write("inverse.jpg", scored(results, clean))

    plots.write(plots.filters(cs.load("operator-v1")), DOCS / "images" / "filters.png", dpi=64)
    first = enumerate(cs.load("grey-v2").operators[:4], 1)
    grids = {f"stage {n}": plots.mosaic(op.matrix().unflatten(1, (5, 5))) for n, op in first}
    write("stages.png", grids, (-1, 1), 2)

    for name, (images, truth) in {"drift.jpg": drift(), "detector.jpg": detector()}.items():
        write(name, scored(images, truth))


def drift():
    """One frame of a movie of photon counts, in four ways, and its truth."""
    scene = torch.from_numpy(data.immunohistochemistry()[..., 2]).float()
    clean = torch.stack([255 - scene[40 + t :, 60 + 2 * t :][:192, :192] for t in range(16)])
    noisy = cs.add_poisson_noise(clean, gain=8.0, seed=0)
    movies = {
        "noisy": noisy,
        "frame by frame": cs.denoise(noisy, axes="PYX"),
        "not aligned": cs.denoise(noisy, axes="TYX", align=False),
        "aligned": cs.denoise(noisy, axes="TYX"),
    }
    return {name: movie[8] for name, movie in movies.items()}, clean[8]


def detector():
    """The first frame of a movie with a fixed pattern, a picture with stripes, and their truth."""
    scene, random = torch.from_numpy(data.camera()).float(), torch.Generator().manual_seed(0)
    clean = torch.stack([scene[60 + t :, 160 + t :][:192, :192] for t in range(16)])
    patterned = cs.add_noise(clean, 8, seed=1) + 18 * torch.randn(192, 192, generator=random)
    striped = cs.add_noise(clean[0], 8, seed=2) + 15 * torch.randn(192, generator=random)
    images = {
        "a fixed pattern": patterned[0],
        "the movie, denoised": cs.denoise(patterned, axes="TYX")[0],
        "stripes": striped,
        "stripes='auto'": cs.denoise(striped, stripes="auto"),
    }
    return images, clean[0]


PAGES = {"api.md": api, "commands.md": commands}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pictures", action="store_true")
    if parser.parse_args().pictures:
        pictures()
    for name, page in PAGES.items():
        (DOCS / name).write_text(page(), encoding="utf-8")
