"""Imports point one way, and each kind of thing keeps to its home."""

import ast
import functools
import graphlib
import inspect
import re

import pytest

from gsrewrite.emit.workarounds import WORKAROUNDS
from gsrewrite.operators.registry import OPERATORS
from gsrewrite.sampling import formula
from gsrewrite.sampling.forms import Gather
from gsrewrite.targets import TARGETS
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
    """The package's modules that this one imports, anywhere in it, also for annotations alone."""
    found = set()
    for node in ast.walk(ast.parse(SOURCES[module])):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module} has a relative import"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        for name in names:
            if name.partition(".")[0] == "gsrewrite":
                name = name.partition(".")[2]
                found.add(name if name in SOURCES else name.rpartition(".")[0] or "__init__")
    return found


IMPORTS = {module: imports(module) for module in SOURCES}


def closure(start, neighbours):
    found, pending = set(), [start]
    while pending:
        if (each := pending.pop()) not in found:
            found.add(each)
            pending.extend(neighbours(each))
    return found


def part(module):
    return module.partition(".")[0]


def test_each_part_imports_only_earlier_layers():
    for module in SOURCES:
        for other in set(map(part, IMPORTS[module])) - {part(module)}:
            assert LAYER[other] < LAYER[part(module)], f"{module} imports {other}"


def test_no_cycles_within_a_part():
    assert set(graphlib.TopologicalSorter(IMPORTS).static_order()) == set(SOURCES)


def test_only_these_modules_are_loose():
    loose = {path.stem for path in PACKAGE.glob("[!_]*.py")}
    assert loose == {"api", "errors", "limits", "report", "version", "workflows"}


def test_patterns_catch_no_programming_errors():
    for module in filter(lambda module: part(module) == "patterns", SOURCES):
        assert not re.search("TypeError|ValueError|LookupError|Exception[:,]", SOURCES[module])


def test_no_code_asks_for_a_target_by_name():
    for module, source in SOURCES.items():
        assert not re.search(r"(target|profile)\.name (==|!=|in|not in) ", source), module


def test_the_maths_reaches_nothing_that_knows_a_target():
    """Neither by an import, however indirect, nor through the fields of a builder."""
    knows = {"emit.export", "emit.legalize", "emit.profile", "emit.substitutes", "emit.workarounds"}
    knows |= {module for module in SOURCES if part(module) in ("runtimes", "targets")}
    maths = {x for x in SOURCES if part(x) in ("sampling", "operators", "patterns", "lifting")}
    assert knows | {"sampling.formula"} <= SOURCES.keys()
    for module in maths | {"emit.graph"}:
        assert not closure(module, IMPORTS.get) & knows, module
        read = {
            x.attr for x in ast.walk(ast.parse(SOURCES[module])) if isinstance(x, ast.Attribute)
        }
        assert not read & {"profile", "_profile", "tuning", "workarounds", "_workarounds"}, module


def named_in(code):
    """The names that this code uses, with those of its closures and comprehensions."""
    inner = (each for each in code.co_consts if inspect.iscode(each))
    return set(code.co_names).union(*(named_in(each) for each in inner))


def reached_from(thing):
    """The package's functions and classes that this one names, and those that its tables hold."""
    if inspect.isclass(thing):
        members = (getattr(each, "fget", each) for each in vars(thing).values())
        return list(filter(inspect.isfunction, members))
    names = named_in(thing.__code__)
    found = [thing.__globals__[name] for name in names & thing.__globals__.keys()]
    found += [
        vars(x)[name] for x in found if inspect.ismodule(x) for name in names & vars(x).keys()
    ]
    return [each for each in flattened(found) if home(each)]


def flattened(things):
    for each in things:
        if isinstance(each, dict | tuple | list):
            yield from flattened(each.values() if isinstance(each, dict) else each)
        elif isinstance(each, functools.partial):
            yield from flattened([each.func, *each.args])
        elif inspect.isclass(each) or inspect.isfunction(inspect.unwrap(each)):
            yield each if inspect.isclass(each) else inspect.unwrap(each)


def home(thing):
    return thing.__module__.partition("gsrewrite.")[2]


@pytest.mark.parametrize("operator", OPERATORS, ids=lambda each: each.description.__name__)
def test_a_lowering_and_its_reference_share_no_code(operator):
    """So a mistake in one cannot vouch for itself. Both may read the model and the description."""
    lowering, reference = (
        {
            each
            for each in closure(start, reached_from)
            if part(home(each)) not in ("model", "errors")
        }
        for start in (operator.lowering, operator.reference)
    )
    assert not lowering & reference
    assert not {each for each in reference if part(home(each)) in ("emit", "sampling")}
    assert not {each for each in lowering if home(each) == "operators.interpolation"}


def test_that_search_follows_modules_and_tables():
    assert formula.cubic in closure(formula.taps, reached_from)
    assert formula.taps in closure(Gather, reached_from)


@pytest.mark.parametrize("name", WORKAROUNDS)
def test_a_workaround_names_its_runtime_and_symptom_and_is_in_use(name):
    workaround = WORKAROUNDS[name]
    assert re.match(r"[A-Za-z][\w -]* \d+\.\d+", workaround.runtimes)
    assert re.fullmatch(r"(\S+ ){4,}\S+\.", workaround.symptom)
    assert any(name in target.profile.workarounds for target in TARGETS.values())
