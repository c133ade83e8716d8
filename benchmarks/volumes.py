"""The networks against `bm4d` on the test block of the brain template, at σ = 25."""

import functools

import peers
from common import parser, seconds, start, table

import csaol_torch as cs


def rows(data):
    clean = cs.read_image(data / "mni152_t1.nii.gz")[:, 98:162, 84:148, 60:124]
    noisy, ours = cs.add_noise(clean, 25), None
    methods = {
        name: functools.partial(cs.denoise, noisy, 25, cs.load(name), spatial_dims=3)
        for name in ("volume-v2", "volume-v1", "grey-v2")
    }
    methods["volume-v2, noise fitted"] = functools.partial(cs.denoise, noisy, spatial_dims=3)
    for name, method in (methods | {"bm4d": functools.partial(peers.bm4d, noisy, 25)}).items():
        time = seconds(method)
        ours = ours or time
        yield name, f"{cs.psnr(method(), clean):.2f}", f"{time:.3f}", f"{time / ours:.1f}"


if __name__ == "__main__":
    table(["method", "dB", "seconds", "times volume-v2's"], rows(start(parser(__doc__)).data))
