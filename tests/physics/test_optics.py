"""Against closed forms, and against values that psfmodels 0.3.3 gave for its scalar model."""

import numpy as np
import pytest
from scipy import special

from csaol_torch.physics.optics import optical_psf


def airy(na, wavelength, step, size):
    places = (np.arange(size) - (size - 1) / 2) * step
    v = 2 * np.pi * na / (wavelength / 1000) * np.hypot(places[:, None], places) + 1e-9
    return (2 * special.j1(v) / v) ** 2


def peaked(kernel):
    return np.asarray(kernel / kernel.max())


@pytest.mark.parametrize("na", [0.25, 0.8, 1.4])
def test_the_focus_is_airy_s_pattern_and_a_confocal_s_is_its_square(na):
    kernel = optical_psf(na, 520, 0.04 / na)
    assert kernel.sum().item() == pytest.approx(1)
    assert np.allclose(peaked(kernel), airy(na, 520, 0.04 / na, len(kernel)), atol=1e-3)
    sharper = optical_psf(na, 520, 0.04 / na, kernel.shape, "confocal")
    assert np.allclose(peaked(sharper), peaked(kernel) ** 2, atol=1e-3)


def test_the_axis_of_a_narrow_cone_follows_the_squared_sinc():
    kernel = optical_psf(0.2, 600, (2, 0.5, 0.5), (61, 1, 1), index=1.33)
    depths = 2 * np.arange(-30, 31)
    assert np.allclose(
        peaked(kernel[:, 0, 0]), np.sinc(0.2**2 * depths / (2 * 1.33 * 0.6)) ** 2, atol=5e-3
    )


def test_every_slice_of_a_wide_field_holds_the_same_light():
    light = optical_psf(0.8, 520, (0.5, 0.15, 0.15), (9, 201, 201)).sum((1, 2))
    assert light.min() > 0.99 * light.max()


def test_wide_cones_and_open_pinholes_agree_with_psfmodels():
    """Every other pixel along X from the centre, in the slices 0, 2 and 4 from the focus."""
    widefield = optical_psf(1.4, 520, (0.15, 0.05, 0.05), (21, 41, 41))
    wanted = [[1, 0.475, 0.017, 0.017], [0.378, 0.207, 0.077, 0.044], [0.02, 0.033, 0.046, 0.032]]
    assert np.allclose(peaked(widefield)[10:15:2, 20, 20:28:2], wanted, atol=0.012)
    confocal = optical_psf(
        1.2, 520, (0.15, 0.03, 0.03), (21, 41, 41), "confocal", excitation=488, pinhole=1
    )
    wanted = [[1, 0.801, 0.375, 0.073], [0.345, 0.279, 0.146, 0.055], [0.007, 0.008, 0.011, 0.014]]
    assert np.allclose(peaked(confocal)[10:15:2, 20, 20:28:2], wanted, atol=0.004)


def test_a_large_pixel_gets_all_the_light_that_falls_on_it():
    binned = airy(0.8, 520, 0.02, 9 * 25).reshape(9, 25, 9, 25).sum((1, 3))
    assert np.allclose(optical_psf(0.8, 520, 0.5, (9, 9)), binned / binned.sum(), atol=1e-3)


def test_an_even_kernel_of_unequal_steps_has_its_centre_at_half_its_size():
    even, odd = (optical_psf(0.8, 520, (0.05, 0.1), shape) for shape in [(16, 10), (17, 11)])
    assert np.allclose(peaked(even), peaked(odd)[:-1, :-1]) and even[10, 5] == even[8, 6]


@pytest.mark.parametrize(
    "changes, cause",
    [
        ({"na": 1.4, "index": 1.33}, "below the immersion's"),
        ({"na": 1.7}, "below the immersion's"),
        ({"na": float("nan")}, "na must be positive"),
        ({"wavelength": 0.52}, "in nm"),
        ({"spacing": 100}, "in µm"),
        ({"spacing": 1e-7}, "in µm"),
        ({"spacing": 0}, "spacing must be positive"),
        ({"spacing": (1, 0.1, 0.1), "shape": (9, 9)}, "both be for"),
        ({"kind": "sted"}, "widefield or confocal"),
        ({"pinhole": 1}, "confocal"),
    ],
)
def test_impossible_optics_are_refused(changes, cause):
    with pytest.raises(ValueError, match=cause):
        optical_psf(**{"na": 0.8, "wavelength": 520, "spacing": 0.1} | changes)
