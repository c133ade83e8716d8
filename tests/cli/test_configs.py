import pytest
from helpers import python

from csaol_torch.cli.arguments import parse

TEXT = "# σ in µm\nout: größe.safetensors\nseed: 7\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_utf8_is_read_under_an_ascii_locale(tmp_path, encoding):
    (path := tmp_path / "a.yaml").write_text(TEXT, encoding, newline="\r\n")
    program = (
        "import os, sys; from csaol_torch.cli.arguments import parse;"
        "options = parse(sys.argv[1:])[1]; print(os.fsencode(options.out), options.seed)"
    )
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    printed = python("-c", program, "train", "a", "--config", path, **ascii_only).stdout
    assert printed == f"{'größe.safetensors'.encode()} 7\n"


@pytest.mark.parametrize(
    "content, cause",
    [
        ("out: größe".encode("cp1252"), "UTF-8"),
        (TEXT.encode("utf-16"), "UTF-8"),
        (b"seed: [", "line 2"),
    ],
)
def test_a_config_that_cannot_be_read_is_named(csaol, tmp_path, content, cause):
    (path := tmp_path / "a.yaml").write_bytes(content)
    (line,) = csaol("train", "a", "--out", "b", "--config", path, status=2).err.splitlines()
    assert "a.yaml" in line and cause in line


def test_an_earlier_config_gives_what_a_later_one_leaves_out(tmp_path):
    (tmp_path / "a.yaml").write_text("seed: 7\nbatch_size: 3")
    (tmp_path / "b.yaml").write_text("seed: 8")
    configs = [f"--config={tmp_path / name}" for name in ("a.yaml", "b.yaml")]
    options = parse(["train", "a", "--out", "b", *configs])[1]
    assert (options.seed, options.batch_size) == (8, 3)
