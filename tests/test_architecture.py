"""Imports point one way, and each kind of thing keeps to its home."""

import ast
import graphlib
import re

from tests.support import ROOT

PACKAGE = ROOT / "gsrewrite"
# A part may import from earlier layers, and from itself.
LAYERS = [
    "limits report version",
    "errors",
    "model",
    "emit files",
    "sampling runtimes",
    "operators",
    "lifting patterns targets",
    "passes",
    "verification",
    "tuning",
    "workflows",
    "api cli",
    "pytorch",
    "__init__ __main__",
]
LAYER = {part: level for level, parts in enumerate(LAYERS) for part in parts.split()}


def module_name(path):
    return ".".join(path.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__")


SOURCES = {module_name(path): path.read_text("utf-8") for path in PACKAGE.rglob("*.py")}


def imports(module):
    """The package's modules that this one imports, but for annotations."""
    found, source = set(), re.sub(r"if TYPE_CHECKING:\n.*", "", SOURCES[module])
    for node in ast.walk(ast.parse(source)):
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


def test_only_these_modules_are_loose():
    loose = {path.stem for path in PACKAGE.glob("[!_]*.py")}
    assert loose == {"api", "errors", "limits", "report", "version", "workflows"}


def test_patterns_catch_no_programming_errors():
    for module in filter(lambda module: part(module) == "patterns", SOURCES):
        assert not re.search("TypeError|ValueError|LookupError|Exception[:,]", SOURCES[module])


def test_the_maths_names_no_runtime():
    names = r"ONNX Runtime|OpenVINO|OpenCV|tract\b|MNN|onnx2tf|WebGPU|RKNN|ncnn|TensorRT"
    for module in SOURCES:
        if part(module) == "sampling" or module.endswith(".lowering"):
            assert not re.search(rf"\b({names})", SOURCES[module]), module


def test_no_code_asks_for_a_target_by_name():
    for module, source in SOURCES.items():
        assert not re.search(r"(target|profile)\.name (==|!=|in|not in) ", source), module
