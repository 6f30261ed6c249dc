"""Data flows one way: a package imports only from those on earlier rows of the architecture page."""

import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SOURCE = ROOT / "src" / "cellfield"
TABLE = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8").split("\n\n")[2]
ORDER = [name for row in TABLE.splitlines()[2:] for name in re.findall(r"`(\w+)`", row.split("|")[1])]
PACKAGES = sorted(path.stem for path in SOURCE.iterdir() if not path.name.startswith(("_", "py.typed")))


def imported_by(package):
    paths = [*SOURCE.glob(f"{package}.py"), *SOURCE.glob(f"{package}/**/*.py")]
    nodes = [node for path in paths for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))]
    modules = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    return {module.split(".")[1] for module in modules if module.startswith("cellfield.")} - {package}


def test_the_page_lists_every_package():
    assert sorted(ORDER) == PACKAGES


@pytest.mark.parametrize("package", PACKAGES)
def test_imports_follow_the_flow(package):
    assert imported_by(package) <= set(ORDER[: ORDER.index(package)])
