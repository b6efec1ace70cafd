import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def ranks(tiny_backbone, tmp_path_factory):
    """What one process saw alone, and what each of two ranks saw."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launch = [
        "-m",
        "accelerate.commands.launch",
        "--config_file",
        HERE.parents[1] / "examples/accelerate/gpus.yaml",
    ]
    launch += ["--num_processes", "2", "--main_process_port", str(port)]
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(filter(None, [str(HERE.parent), os.environ.get("PYTHONPATH")])),
        "ACCELERATE_USE_CPU": "true",
        "OMP_NUM_THREADS": "1",
    }
    seen = []
    for launcher in ([], launch):
        folder = tmp_path_factory.mktemp("ranks")
        command = [sys.executable, *launcher, HERE / "two_ranks.py", tiny_backbone, folder]
        subprocess.run(command, env=environment, check=True, timeout=300)
        seen += [torch.load(path) for path in sorted(folder.glob("rank-*.pt"))]
    return seen


def test_there_really_are_two_ranks(ranks):
    assert [rank["world_size"] for rank in ranks] == [1, 2, 2]


@pytest.mark.parametrize("key", ["gradients", "scores"])
def test_two_ranks_equal_one_process(ranks, key):
    for rank in ranks[1:]:
        torch.testing.assert_close(rank[key], ranks[0][key], atol=1e-5, rtol=1e-3)


def test_ranks_stay_in_step_when_one_has_no_video_and_no_masked_token(ranks):
    torch.testing.assert_close(ranks[1]["weights"], ranks[2]["weights"], atol=0, rtol=0)


def test_one_rank_writes(ranks):
    assert ranks[1]["results"]["hardware"]["processes"] == 2
    assert "predictions.csv" in ranks[1]["writes"]
    assert ranks[2]["results"] is None
    assert all(name.startswith("rng_state") for name in ranks[2]["writes"])


def test_every_rank_is_refused_a_folder_that_is_taken(ranks):
    assert all("Another command is writing" in rank["refusal"] for rank in ranks)
