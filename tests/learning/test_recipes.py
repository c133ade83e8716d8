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
