"""A georeference that lies in files beside a TIFF. One in its tags is copied with them."""

import warnings
from importlib.util import find_spec
from pathlib import Path

from ...info import ImageInfo


def loses(info: ImageInfo) -> list[str]:
    if "sidecars" not in info.metadata or find_spec("rasterio"):
        return []
    names = " and ".join(path.name for path in info.metadata["sidecars"][1])
    return [f'what {names} holds, which needs: pip install "csaol_torch[geo]"']


def embed(path: Path, info: ImageInfo) -> None:
    """Put what GDAL reads from the source's sidecars into the new file itself."""
    if "sidecars" not in info.metadata or loses(info):
        return
    import rasterio

    source, sidecars = info.metadata["sidecars"]
    with (
        warnings.catch_warnings(action="ignore", category=rasterio.errors.NotGeoreferencedWarning),
        rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True, GDAL_PAM_ENABLED=True),
        rasterio.open(source) as old,
        rasterio.open(path, "r+") as new,
    ):
        if not old.transform.is_identity:
            new.transform = old.transform
        projections = [side.read_text() for side in sidecars if side.suffix == ".prj"]
        if crs := old.crs or (projections and rasterio.CRS.from_wkt(projections[0])):
            new.crs = crs
        if old.gcps[0]:
            new.gcps = old.gcps
        if old.nodata is not None:
            new.nodata = old.nodata
        if any(side.suffix == ".msk" for side in sidecars):
            new.write_mask(old.dataset_mask())
