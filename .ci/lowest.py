"""Prints a pin at the lower bound of each dependency in pyproject.toml that has one, extras included."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))["project"]
for requirements in (project["dependencies"], *project["optional-dependencies"].values()):
    for requirement in requirements:
        if bound := re.match(r"([\w.-]+)[^;]*>=\s*([\w.]+)[^;]*(;.*)?", requirement):
            print(f"{bound[1]}=={bound[2]}{bound[3] or ''}")
