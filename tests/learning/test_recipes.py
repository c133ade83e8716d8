import pytest
from helpers import same_weights

import csaol_torch as cs


@pytest.mark.parametrize(
    "command, learn, options",
    [
        ("train", cs.learn_operator, {"max_steps": 30}),
        ("train-denoiser", cs.learn_denoiser, {"steps": 3, "stages": 2, "crop": 16}),
    ],
)
def test_python_and_the_command_train_the_same_weights(csaol, folder, command, learn, options):
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    csaol(command, folder, "--out", folder / "model", "--patch-shape", 3, 3, *flags)
    model = learn(folder, patch_shape=(3, 3), progress=False, **options).model
    assert same_weights(model, cs.load(folder / "model"))


def test_a_run_that_began_from_an_earlier_default_resumes(tmp_path, photograph):
    options = {"steps": 4, "crop": 16, "progress": False, "checkpoint": tmp_path / "checkpoint"}
    stop = {"checkpoint_seconds": 0, "callback": lambda step, _: step == 2}
    cs.learn_denoiser(photograph, init="grey-fast-v3", **options, **stop)
    steps = []
    learned = cs.learn_denoiser(
        photograph, init="fast", resume=True, callback=lambda n, _: steps.append(n), **options
    )
    assert steps == [3, 4] and learned.model.provenance["init"] == "grey-fast-v3"
