import numpy as np
import pytest

import csaol_torch as cs
from csaol_torch.restore.execute.blocks import Blocks
from csaol_torch.restore.execute.regions import Regions
from csaol_torch.restore.tasks.denoising import DenoisingRequest


@pytest.mark.filterwarnings("ignore::csaol_torch.NoiseWarning")
def test_a_region_is_as_in_the_whole_at_any_strength_from_one_plan(photograph):
    clean = photograph[0].numpy().astype(np.float32)
    clean[::9, ::9] += 60  # points, which the guard puts back as far as the strength lets it
    values = np.stack([cs.add_noise(clean, sigma).numpy() for sigma in (10, 20)])
    request = DenoisingRequest.of(axes="PYX")
    regions = Regions(Blocks.of(values.shape, values.dtype, request), values.__getitem__)
    for series, strength in ((0, None), (1, 0.5), (1, 2.0)):
        region = slice(series, series + 1), slice(91, 120), slice(3, 37)
        plan = regions.plan_at(region)
        whole = cs.denoise(values, axes="PYX", strength=strength or 1)
        found = regions.restored(region, strength=strength).image
        np.testing.assert_allclose(found, whole[region], atol=0.1)
        assert regions.plan_at(region) is plan
