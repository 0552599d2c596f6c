"""Prints the requirements of gpukit and of the named extras, each at the oldest version allowed."""

import re
import sys
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
extras = [line for extra in sys.argv[1:] for line in project["optional-dependencies"][extra]]
for requirement in (*project["dependencies"], *extras):
    print(re.sub(r">=([\d.]+).*", r"==\1", requirement))
