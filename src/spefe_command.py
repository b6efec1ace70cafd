"""Starts the `spefe` command, which is in `spefe_hf.cli`.

Importing `spefe_hf` loads torch, and neither `--help` nor a mistyped flag should wait for that. So this
module stands outside the package, and runs the package's `__init__` only once the arguments are read.
"""

import importlib.util
import sys
from collections.abc import Sequence
from typing import Any


def main(argv: Sequence[str] | None = None) -> int:
    spec: Any = None if "spefe_hf" in sys.modules else importlib.util.find_spec("spefe_hf")
    if spec:
        sys.modules["spefe_hf"] = importlib.util.module_from_spec(spec)
    from spefe_hf.cli.main import parse, run

    args = parse(sys.argv[1:] if argv is None else argv)
    try:
        if spec:
            spec.loader.exec_module(sys.modules["spefe_hf"])
        return run(args)
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
