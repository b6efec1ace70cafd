"""The public name of `run_study`."""

from ..studies import run_study

__all__ = ["run_study"]
