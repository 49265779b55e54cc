"""Tests share code through tests/support and conftest.py, never through each other."""

import ast
import importlib.util

import pytest

from tests.support import ROOT


def imported_tests(source, package):
    """The test modules that this source imports, at any depth of its code."""
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            names += [f"{module}.{alias.name}" for alias in node.names]
    return [name for name in names if name.startswith("tests.") and ".test_" in name]


def test_nothing_imports_a_test_module():
    paths = [path.relative_to(ROOT) for path in (ROOT / "tests").rglob("*.py")]
    assert paths
    for path in paths:
        source = (ROOT / path).read_text("utf-8")
        assert imported_tests(source, ".".join(path.parent.parts)) == [], path


@pytest.mark.parametrize(
    "source",
    [
        "import tests.files.test_a",
        "from tests.files.test_a import b",
        "from tests.files import test_a",
        "def late(): from ..test_a import b",
    ],
)
def test_each_way_to_import_one_is_seen(source):
    assert imported_tests(source, "tests.files")
