"""Real processes, killed while they write checkpoints as fast as they can."""

import os
import socket
import subprocess
import sys
import time

import pytest
from helpers import TORCHRUN, environment, python, same_weights

import csaol_torch as cs

COMMANDS = {
    "train": ["--max-steps", 2500],
    "train-denoiser": ["--steps", 70, "--stages", 2, "--crop", 16],
}


def arguments(command, folder, out):
    flags = "--patch-shape", 3, 3, "--quiet", "--device", "cpu", "--resume"
    return [command, folder, "--out", out, *flags, *COMMANDS[command]]


def started(line, **variables):
    command = [sys.executable, "-m", "csaol_torch", *map(str, line), "--checkpoint-seconds", "0"]
    return subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, env=environment(**variables)
    )


def kill_at_first_checkpoint(process, out):
    while not os.path.exists(f"{out}.checkpoint"):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.002)
    process.kill()
    process.communicate()
    assert process.returncode and not out.exists()


@pytest.mark.parametrize("command", COMMANDS)
def test_a_killed_run_resumes_to_the_unbroken_result(csaol, folder, tmp_path, command):
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    csaol(*arguments(command, folder, whole))
    kill_at_first_checkpoint(started(line := arguments(command, folder, broken)), broken)
    assert "add --resume" in csaol(*(part for part in line if part != "--resume"), status=1).err
    csaol(*line)
    assert same_weights(cs.load(whole), cs.load(broken))
    assert not list(tmp_path.glob("broken.*"))


@pytest.mark.skipif(sys.platform == "win32", reason="several ranks are only tested on Linux")
def test_a_lost_rank_ends_the_run_and_torchrun_resumes_it(folder, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    group = {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": port,
        "WORLD_SIZE": "2",
        "OMP_NUM_THREADS": "1",
    }
    line = [*arguments("train", folder, out := tmp_path / "op")[:-1], 200]
    survivor, victim = (started(line, RANK=str(rank), **group) for rank in (0, 1))
    try:
        kill_at_first_checkpoint(victim, out)
        message = survivor.communicate(timeout=60)[1]
    finally:
        survivor.kill()
    assert (
        survivor.returncode == 1 and "lost another rank" in message and "Traceback" not in message
    )
    assert cs.load(f"{out}.checkpoint").provenance["ranks"] == 2
    assert python(*TORCHRUN, "-m", "csaol_torch", *line).stdout.count("wrote") == 1
    assert cs.load(out).provenance["steps"] == 200
