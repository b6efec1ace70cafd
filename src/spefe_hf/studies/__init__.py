"""Runs over seeds and variants, and their tables."""

from .study import run_study

__all__ = ["run_study"]
