"""`spefe study`"""

import contextlib
import sys
from argparse import ArgumentParser, Namespace

SUMMARY = "Compare settings over several seeds. Finished runs are skipped."
EPILOG = "Any other flag of `spefe train` applies to all variants. See docs/studies.md."


def add_flags(parser: ArgumentParser) -> None:
    parser.add_argument("study", help="a built-in study, such as main or ablations, or a JSON file")
    parser.add_argument("--seeds", type=int, nargs="+", help="(default: 0 to 4)")
    parser.add_argument("--control", help="the variant that the others are compared with")
    parser.add_argument("--missing_input", action="store_true", help="also score under LNLN's protocol")


def run(args: Namespace) -> None:
    from ..studies import run_study
    from ..training import parse_flags

    with contextlib.redirect_stdout(sys.stderr):
        own = {name: getattr(args, name) for name in ("seeds", "control", "missing_input")}
        table = run_study(args.study, **own, **parse_flags(args.flags))
    print(table)
