"""Prints pip's constraints for the oldest series of each dependency that pyproject.toml allows."""

import re
import tomllib
from pathlib import Path

for dependency in tomllib.loads(Path("pyproject.toml").read_text())["project"]["dependencies"]:
    if bound := re.match(r"([\w-]+)>=([\d.]+)", dependency):
        print(f"{bound[1]}=={bound[2]}{'' if '.' in bound[2] else '.0'}.*")
