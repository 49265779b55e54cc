"""Imports point one way."""

import ast
import graphlib

from tests.support import ROOT

PACKAGE = ROOT / "gsrewrite"
# A part may import from earlier layers, and from itself.
LAYERS = [
    "limits report version",
    "errors tensors",
    "description operation targets",
    "builder dialects graph",
    "files fusion lowering opset survey",
    "native",
    "replacement",
    "pipeline",
    "verification",
    "jobs terminal",
    "api cli",
    "pytorch",
    "__init__ __main__",
]
LAYER = {part: level for level, parts in enumerate(LAYERS) for part in parts.split()}


def module_name(path):
    return ".".join(path.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__")


SOURCES = {module_name(path): path.read_text("utf-8") for path in PACKAGE.rglob("*.py")}


def imports(module):
    """The package's modules that this one imports, at any depth of its code."""
    found = set()
    for node in ast.walk(ast.parse(SOURCES[module])):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("gsrewrite"):
            for alias in node.names:
                name = f"{node.module}.{alias.name}".removeprefix("gsrewrite.")
                found.add(name if name in SOURCES else name.rpartition(".")[0] or "__init__")
    return found


def part(module):
    return module.partition(".")[0]


def test_each_part_imports_only_earlier_layers():
    for module in SOURCES:
        for other in set(map(part, imports(module))) - {part(module)}:
            assert LAYER[other] < LAYER[part(module)], f"{module} imports {other}"


def test_no_cycles_within_a_part():
    order = graphlib.TopologicalSorter({module: imports(module) for module in SOURCES})
    assert set(order.static_order()) == set(SOURCES)


def test_lowerings_know_no_dialect_and_no_graph():
    used = {part(other) for m in SOURCES if part(m) == "lowering" for other in imports(m)}
    assert "description" in used
    assert not used & {"dialects", "graph", "operation"}


def test_the_reference_stands_alone():
    assert not imports("verification.reference")
