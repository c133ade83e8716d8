"""One call in memory, on Dask and streamed."""

import dask.array as da
import numpy as np

import csaol_torch as cs


def three_ways(values, axes, folder, *arguments, tolerance=2e-3, tile=20, **options):
    np.save(folder / "a.npy", values := np.asarray(values))
    image, chunks = cs.open_image(folder / "a.npy", axes=axes), (*[1] * (values.ndim - 2), 16, 24)
    streamed = cs.denoise_to_zarr(image, folder / "a.zarr", *arguments, tile=tile, **options)
    assert streamed.blocks > 3
    lazy = cs.denoise(da.from_array(values, chunks), *arguments, axes=axes, **options)
    report = cs.denoise_with_report(values, *arguments, axes=axes, **options)
    assert [n.to_dict() for n in streamed.noises] == [n.to_dict() for n in report.noises]
    for found in (lazy.compute(), cs.open_image(folder / "a.zarr").read()):
        np.testing.assert_allclose(found, report.image, atol=tolerance)
    return report
