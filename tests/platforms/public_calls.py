"""Every public call, on the stand-in device and on the CPU: public_calls.py LIBRARY RULES [WORD]

Each case takes a device, and returns what must agree.
"""

import functools
import inspect
import re
import sys
import tempfile
import traceback
import warnings
from pathlib import Path

import numpy as np
import torch
from films import drift, filmed
from helpers import network, operator, small_ridge_prior
from platforms import stand_in
from skimage import data

import csaol_torch as cs
from csaol_torch import cli
from csaol_torch.restore.execute.device_choice import is_faster_than_cpu

# These never meet a tensor of the user's, or only hold what the other calls return.
WITHOUT_TENSORS = """
    Cancelled cancellable ConvergenceWarning NoiseWarning SpectralGapWarning Denoised Denoiser
    DenoiserResult FitResult Learned Image ImageInfo image_info open_series optical_psf Physics
    register_architecture use_backend
""".split()  # noqa: SIM905
CASES = {}
CLEAN = torch.from_numpy(data.camera()[100:145, 180:231]).float()
NOISY, COUNTS = cs.add_noise(CLEAN, 12, seed=0), cs.add_poisson_noise(CLEAN, 2.0, seed=0)
COLOUR = torch.from_numpy(data.astronaut()[40:81, 170:213]).float()
MOVIE = cs.add_poisson_noise(filmed(drift(12), (65, 71)), 3.0, seed=0)
KERNEL, KNOWN = torch.ones(3, 5), torch.rand(45, 51, generator=torch.manual_seed(0)) < 0.7
BRIEF = {"steps": 2, "crop": 16, "progress": False}


def case(function):
    CASES[function.__name__] = function
    return function


def restoration(function, image, *arguments, **options):
    """Adds the case of one call, whose tensors all go to the device."""

    def run(device):
        def moved(value):
            return value.to(device) if torch.is_tensor(value) else value

        keywords = {name: moved(value) for name, value in options.items()}
        found = function(image.to(device), *map(moved, arguments), **keywords)
        assert found.device == device
        return found

    CASES[f"{function.__name__} {len(CASES)} {[*options]}"] = run


def spoilt(image):
    image = image.clone()
    image[..., 20:29, 10:17], image[..., 5, 7], image[..., 30:32, 40:42] = torch.nan, 3000, 2500
    return image


restoration(cs.denoise, NOISY, 12)
restoration(cs.denoise, NOISY.round().int(), 12, "best")
restoration(cs.denoise, NOISY, torch.full_like(NOISY, 12), "grey-v1", tile=32)
restoration(cs.denoise, NOISY, 12, "operator-v1")
restoration(cs.denoise, NOISY[:20, :20], 12, "ridge-v1")
restoration(cs.denoise, torch.complex(NOISY, NOISY.flip(0)))
restoration(cs.denoise, spoilt(COUNTS), repair=True, mask=KNOWN | (CLEAN > 20))
restoration(cs.denoise, cs.add_poisson_noise(CLEAN / 300, 1.0, seed=0))
restoration(cs.denoise, cs.add_noise(COLOUR, 10, seed=0).clamp(0, 255).round(), axes="YXS")
restoration(cs.denoise, NOISY.repeat_interleave(2, 0).repeat(3, 1, 1))
restoration(cs.denoise, NOISY + 9 * torch.randn(45, 1), stripes="auto")
restoration(cs.denoise, COUNTS, mosaic="RGGB", dark=torch.ones(45, 51), flat=1 + CLEAN / 900)
restoration(cs.denoise, spoilt(MOVIE), axes="TYX")
restoration(cs.denoise, MOVIE + 10 * torch.randn(65, 71), axes="TYX", fixed_pattern=True)
restoration(cs.denoise, cs.add_noise(filmed(drift(8, (0, 0)) + 0, (96, 96)), 9), axes="TYX")
restoration(cs.denoise, MOVIE[:9, :21, :23], axes="ZYX")
restoration(cs.denoise, cs.add_poisson_noise(CLEAN * torch.rand(9, 1, 1), 2.0), axes="CYX")
restoration(cs.deblur, spoilt(COUNTS), KERNEL)
restoration(cs.deblur, NOISY.clamp(max=180), KERNEL, nonnegative=True)
restoration(cs.deblur, NOISY[:20, :20], KERNEL, 12, "ridge-v1", tolerance=0.1)
restoration(cs.deblur, MOVIE[:7, :15, :17], torch.ones(3, 3, 3), 15)
restoration(cs.inpaint, CLEAN, KNOWN, tolerance=0.05)
restoration(cs.inpaint, MOVIE[:5, :15, :17], KNOWN[:15, :17].expand(5, -1, -1), 9, axes="ZYX")
restoration(cs.upscale, COUNTS[:21, :23], 3)


@case
def warped_movie(device):
    grid = np.indices((128, 128)) / 128
    fields = [n * np.sin(3 * grid[::-1]) for n in np.linspace(-2, 2, 8)]
    found = cs.denoise_with_report(
        cs.add_noise(filmed(fields, (128, 128)), 8).to(device), axes="TYX"
    )
    return found.image


@case
def reconstructions(device):
    x, mask = CLEAN[None, None, :20, :20].to(device), torch.arange(20) % 3 > 0
    coils = torch.randn(2, 20, 20, dtype=torch.complex64)
    every = [
        cs.Blur(KERNEL, (18, 16)), cs.Downsampling(2), cs.Masking(KNOWN[:20, :20]),
        cs.CartesianMRI(mask, coils=coils),
    ]  # fmt: skip
    net, found = cs.UnrolledReconstructor(network(), 2).to(device), []
    for physics in (each.to(device) for each in every):
        y = physics(x).requires_grad_()
        found += [
            cs.reconstruct(y, physics, 2, "grey-fast-v4", max_iterations=3),
            net(y, physics, 2),
        ]
        found += torch.autograd.grad(found[-1].abs().square().sum(), y)
    return *found, cs.reconstruct(every[1](x), every[1], noise=(2.0, 1.0), max_iterations=3)


@case
def layers(device):
    op, found = operator().to(device), []
    conv, x = cs.AnalysisConv(op), NOISY[None, None, :17, :19].to(device).requires_grad_()
    prior, ridge = cs.AnalysisPrior(op, potential="huber", scale=9.0), cs.RidgePrior().to(device)
    nets = [cs.UnrolledDenoiser(op, stages=2), cs.AdaptiveDenoiser(op, stages=2, pooling=(2, 1))]
    results = [conv.adjoint(conv(x)), prior(x), prior.prox(x, gamma=2.0), ridge.prox(x, 12.0)]
    results += [net.to(device)(x, 12) for net in (*nets, cs.FeatureDenoiser(stages=2, filters=8))]
    results += [cs.load("grey-v3", device=device)(x, sigma) for sigma in (12, 900)]
    for result in results:
        found += [result, *torch.autograd.grad(result.square().sum(), x)]
    assert cs.backend_for(x) == ("cpu" if x.is_cpu else "convolutions")
    return found


@case
def noise(device):
    counts = COUNTS.to(device)
    model = cs.fit_noise(counts)
    stable = model.stabilize(counts[None])
    return (
        model.deviation(counts[None]), model.invert(stable), cs.estimate_noise(counts),
        *cs.estimate_poisson_gaussian(counts),
        cs.fit_noise(counts, varying=True).deviation(counts[None]),
        cs.NoiseModel.of("rician", sigma=3.0).stabilize(counts[None]),
        cs.add_noise(counts, 3, seed=1), cs.add_poisson_noise(counts, 2, seed=1),
        cs.psnr(counts, CLEAN.to(device)), cs.ssim(counts, CLEAN.to(device)),
    )  # fmt: skip


@case
def operators(device):
    op, loss, truth = operator().to(device), cs.CosparseLoss(), operator(seed=1).to(device)
    stream = cs.PatchStream(CLEAN.to(device), (3, 3), batch_size=50)
    cs.fit(op, stream, max_steps=3, stop=cs.RelativeVariation(), progress=False)
    patches = stream.take(1)[0].to(device)
    for optimizer in cs.RiemannianSGD(cs.param_groups(op)), cs.RiemannianCG(op.parameters()):

        def closure(optimizer=optimizer):
            optimizer.zero_grad()
            (cost := loss(op, patches)).backward()
            return cost

        optimizer.step(closure)
    cs.diagnose(op, patches)
    other = cs.learn_operator(CLEAN, patch_shape=(3, 3), device=device, max_steps=2, progress=False)
    return (
        op.matrix(), other.model.matrix(), cs.recovery_error(op, truth),
        cs.matched_cosines(op.matrix(), truth.matrix()), cs.generalization_bound(op, 99, 1, 0.1),
        cs.samples_needed(op, 0.5, 1, 0.1), cs.cosparse_signals(truth, 9, cosparsity=3),
        cs.AnalysisOperator((3, 3), device=device).filter_count,
    )  # fmt: skip


@case
def training(device):
    """The devices draw other noise, so only the steps are compared."""
    clean, noisy = CLEAN.to(device), NOISY.to(device)
    second = cs.add_noise(clean, 12, seed=5)
    choices = [
        (clean, {}), (clean, {"noise": "sensors"}), (noisy, {"noisy": True}),
        (noisy, {"targets": second}), (MOVIE[None].to(device), {"frames": True}),
    ]  # fmt: skip
    runs = [
        cs.train_denoiser(cs.load("grey-fast-v3", device=device), source, **options, **BRIEF)
        for source, options in choices
    ]
    net = cs.UnrolledReconstructor(network(), 2).to(device)
    runs += [
        cs.train_reconstructor(net, clean, cs.Downsampling(2), **BRIEF),
        cs.train_prior(small_ridge_prior().float().to(device), clean, **BRIEF),
        cs.learn_denoiser(CLEAN, init="fast", device=device, **BRIEF).result,
        cs.train_denoiser(cs.load("volume-fast-v3", device=device), MOVIE, **BRIEF | {"crop": 8}),
    ]
    assert all(np.isfinite(run.losses).all() for run in runs)
    return [run.steps for run in runs]


@case
def dictionaries(device):
    truth = torch.linalg.qr(torch.randn(6, 6))[0]
    codes = torch.randn(6000, 6).sign() * (torch.rand(6000, 6) < 0.15)
    samples, tensor = (codes @ truth).to(device), torch.einsum("ai,aj,ak,al->ijkl", *4 * [truth])
    options = {"progress": False, "steps": 40}
    learned = [
        cs.learn_dictionary(samples, 6, method=m, **options)
        for m in ("moments", "alternating", "sos")
    ]
    learned += [cs.decompose_tensor(tensor.to(device), 6, method=m)[1] for m in ("moments", "sos")]
    some, atoms, known = samples[:20], truth.to(device), (torch.rand(20, 6) < 0.9).to(device)
    coded = (
        cs.sparse_code(some, atoms, sparsity=2),
        cs.sparse_code(some, atoms, penalty=0.1, mask=known),
    )
    return *coded, *(cs.matched_cosines(atoms, truth).max() for atoms in learned)


@case
def files(device):
    with tempfile.TemporaryDirectory() as name:
        folder, net = Path(name), network(stages=1).to(device)
        cs.save(net, folder / "net")
        cs.export_onnx(net, folder / "net.onnx")
        cs.write_image(folder / "a.tif", NOISY.to(device))
        cs.write_image(folder / "double.npy", NOISY.double())
        cs.denoise_to_zarr(cs.open_image(folder / "a.tif"), folder / "a.zarr", device=device)
        for source, out in ("a.tif", "b.tif"), ("double.npy", "b.npy"), ("double.npy", "b.zarr"):
            flags = "--out", str(folder / out), "--quiet", "--device", str(device)
            assert cli.main(["denoise", str(folder / source), *flags, "--report", name]) == 0
        results = [cs.read_image(folder / out) for out in ("a.zarr", "b.tif", "b.npy", "b.zarr")]
        assert device.type == "cpu" or not is_faster_than_cpu(device)
        return *results, cs.load(folder / "net", device=device)(NOISY[None, None].to(device), 9)


def numbers(found):
    found = found if isinstance(found, tuple | list) else [found]
    return [torch.as_tensor(each).detach().cpu() for each in found]


def check(run, device):
    torch.manual_seed(0)
    found = numbers(run(device))
    torch.manual_seed(0)
    for number, pair in enumerate(zip(found, numbers(run(torch.device("cpu"))), strict=True)):
        ours, wanted = (each.nan_to_num() * 1.0 for each in pair)
        error = (ours - wanted).norm() / wanted.norm().clamp(min=1e-9)
        assert error <= 5e-3, f"result {number} differs by {error:.2g}"


def main(library, rules, word=""):
    named = set(re.findall(r"\bcs\.(\w+)", inspect.getsource(sys.modules[__name__])))
    assert not (missing := set(cs.__all__) - named - set(WITHOUT_TENSORS)), missing
    device, failed = stand_in.install(library, rules), []
    warnings.simplefilter("ignore")
    for name in filter(functools.partial(re.search, word), CASES):
        try:
            check(CASES[name], device)
        except Exception:
            failed.append(name)
            print(name, traceback.format_exc(-5), sep="\n")
    sys.exit(f"failed: {failed}" if failed else 0)


if __name__ == "__main__":
    main(*sys.argv[1:])
