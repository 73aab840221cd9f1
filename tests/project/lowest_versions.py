"""Prints the lowest version of each dependency that pyproject.toml allows, as pip takes it."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8"))["project"]
for requirement in project["dependencies"] + project["optional-dependencies"]["verify"]:
    print("{}=={}".format(*re.match(r"([\w-]+)>=([\d.]+)", requirement).groups()))
