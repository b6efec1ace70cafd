import subprocess
import sys

import pytest

from spefe_hf import output
from spefe_hf.output import exclusive

HOLD = """
import pathlib, runpy, sys
with runpy.run_path(sys.argv[1])["exclusive"](pathlib.Path(sys.argv[2])):
    print(flush=True)
    input()
"""


def test_a_second_writer_is_refused_until_the_first_is_killed(tmp_path):
    command = [sys.executable, "-c", HOLD, output.__file__, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as first:
        first.stdout.readline()
        for _ in range(2):  # a refusal leaves the first writer's lock in place
            with pytest.raises(OSError, match="Another command is writing"), exclusive(tmp_path):
                pass
        first.kill()
    with exclusive(tmp_path):
        (tmp_path / "result").touch()
    assert [path.name for path in tmp_path.iterdir()] == ["result"]


def test_a_refused_command_leaves_no_folder(tmp_path):
    with pytest.raises(ValueError, match="bad input"), exclusive(tmp_path / "runs" / "new"):
        raise ValueError("bad input")
    assert list(tmp_path.iterdir()) == []


def test_a_file_is_no_folder(tmp_path):
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(NotADirectoryError, match="notes is a file"), exclusive(tmp_path / "notes" / "run"):
        pass
