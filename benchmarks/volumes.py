"""`volume-v1` against `bm4d` on the test block of the brain template, at σ = 25."""

import peers
from common import parser, seconds, start, table, timed

import csaol_torch as cs


def rows(data):
    clean = cs.read_image(data / "mni152_t1.nii.gz")[:, 98:162, 84:148, 60:124]
    noisy, ours = cs.add_noise(clean, 25), None
    for name in ("volume-v1", "grey-v1"):

        def run(model=cs.load(name)):  # noqa: B008
            return cs.denoise(noisy, 25, model, spatial_dims=3)

        ours = ours or seconds(run)
        time = ours if name == "volume-v1" else seconds(run)
        yield name, f"{cs.psnr(run(), clean):.2f}", f"{time:.3f}", f"{time / ours:.1f}"
    result, time = timed(lambda: peers.bm4d(noisy, 25))
    yield "bm4d", f"{cs.psnr(result, clean):.2f}", f"{time:.1f}", f"{time / ours:.1f}"


if __name__ == "__main__":
    table(["method", "dB", "seconds", "times volume-v1's"], rows(start(parser(__doc__)).data))
