"""Read a target from its TOML file, built in or the user's own."""

import functools
import os
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from importlib import resources
from pathlib import Path
from typing import Any, get_type_hints

from onnx import TensorProto, defs

from gsrewrite import limits
from gsrewrite.emit.profile import Operators, Profile, Tuning
from gsrewrite.emit.workarounds import WORKAROUNDS
from gsrewrite.errors import InputError
from gsrewrite.model.tensors import INTEGERS, type_name
from gsrewrite.targets import schema
from gsrewrite.targets.native import Product
from gsrewrite.targets.target import PlacementCheck, Target
from gsrewrite.targets.versions import Version, is_version

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

Table = dict[str, Any]

_FOLDER = resources.files("gsrewrite.targets") / "builtin"
_FILES = [each.name for each in _FOLDER.iterdir() if each.name.endswith(".toml")]
_NAMES = ("generic", *sorted({name.removesuffix(".toml") for name in _FILES} - {"generic"}))
_TYPES = {type_name(dtype): dtype for dtype in TensorProto.DataType.values() if dtype}
_TYPE_GROUPS = {"any": list(_TYPES), "index": ["int32", "int64"]}

# The first opset at which the new nodes may use an operator, where that is not the oldest one.
_FIRST_OPSET = dict.fromkeys(["GatherElements", "GatherND", "Loop", "Range", "Round", "Shape"], 11)
_FIRST_OPSET["ThresholdedRelu"] = 10
_FIRST_OPSET_FOR_INTEGERS = {"Clip": 12, "Max": 12, "Min": 12, "Relu": 14}


_LIMITS = (
    "finite_inputs",
    "fold_limit",
    "index_bits",
    "may_run_float16",
    "on_cpu",
    "preferred_index_bits",
    "prefers_gather_free",
    "rank4_reshapes_only",
    "reflect_by_clip",
)
_PUBLIC_KEYS = ("base", "without", "max_opset", "max_rank", "static_shapes")
_EXAMPLE = 'write lines such as without = ["Floor", "Ceil"] and static_shapes = true'
_HEADER = """\
# A gsrewrite target. Save it, edit it, and pass it as --target FILE.toml.
# Five keys are public: base, without, max_opset, max_rank and static_shapes. Write them above the
# first [table], as in: without = ["Floor", "Split:int32"]
# Every other key is free to change in a later release.

"""


@dataclass(frozen=True)
class _File:
    """The keys of a target file."""

    base: str | None = None  # a built-in target, which gives each key that this file leaves out
    without: tuple[str, ...] = ()
    max_opset: int | None = None
    max_rank: int | None = None
    static_shapes: bool = False
    version: Version | None = None
    covers: str = ""
    evidence: str = ""
    runtime: str | None = None
    prefers_native: bool = False
    workarounds: tuple[str, ...] = ()
    placement_checks: tuple[PlacementCheck, ...] = ()
    operators: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # by operand type
    # More operators that the runtime has. Only a described target's new nodes may use them.
    spare: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    limits: Mapping[str, Any] = field(default_factory=dict)  # fields of Profile
    tuning: Tuning = field(default_factory=Tuning)
    native: Product | None = None


def find_target(spec: str | os.PathLike[str], without: Iterable[str] = ()) -> Target:
    """Read NAME, NAME@VERSION or the path of a file, and take operators away from it."""
    removed = _removed(without)
    if _is_path(spec):
        path = Path(spec)
        try:
            return _target(path.name, os.fspath(spec), _read(path), removed, described=True)
        except InputError as error:
            raise InputError(f"target file {path}: {error}") from None
    name = str(spec).lower()
    if name in TARGETS and not removed:
        return TARGETS[name]
    return _target(name, name, _named(name), removed, described=bool(removed))


def file_text(spec: str) -> str:
    """The file of a built-in target, for a user to start from."""
    if _is_path(spec):
        raise InputError(f"--toml prints a built-in target: choose one of {', '.join(_NAMES)}")
    version = find_target(spec).version
    text = _text(spec.lower().partition("@")[0])
    return f'{_HEADER}version = "{version}"\n{text}' if version else _HEADER + text


def _is_path(spec: object) -> bool:
    if isinstance(spec, str):
        return spec.lower().endswith(".toml") or os.path.basename(spec) != spec
    return isinstance(spec, os.PathLike)


def _read(path: Path) -> Table:
    """A user's file. With no base and no operators of its own, it starts from `generic`."""
    try:
        table = tomllib.loads(path.read_text("utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError("it is not UTF-8 text; save it as UTF-8, as TOML requires") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"it is not valid TOML: {error}; {_EXAMPLE}") from None
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read it: {getattr(error, 'strerror', None) or error}") from None
    if not table:
        raise InputError('it is empty; write at least one key, such as without = ["Floor"]')
    if misplaced := schema.nested_key(table, _PUBLIC_KEYS):
        raise InputError(f"move the key `{misplaced}` above the first [table] of the file")
    if unknown := table.keys() - get_type_hints(_File).keys():
        mistake = schema.unknown("key", min(unknown), _PUBLIC_KEYS)
        raise InputError(f"{mistake}; the public keys are {', '.join(_PUBLIC_KEYS)}")
    schema.convert(table, _File)
    return _inherit(table if "operators" in table else {"base": "generic"} | table)


def _text(name: str) -> str:
    return (_FOLDER / f"{name}.toml").read_text("utf-8")


@functools.cache
def _named(spec: str) -> Table:
    name, at, version = spec.lower().partition("@")
    if name not in _NAMES:
        others = f"choose one of {', '.join(_NAMES)}, or a FILE.toml"
        raise InputError(f"{schema.unknown('target', name, _NAMES)}; {others}")
    table = _inherit(tomllib.loads(_text(name)))
    if not at:
        return table
    if "native" not in table:
        raise InputError(f"target {name} stands for many runtimes, so it takes no version")
    if not is_version(version):
        raise InputError(f"{spec!r} has no version: write it as {name}@{table['native']['newest']}")
    return table | {"version": version}


def _inherit(table: Table) -> Table:
    """Operators and workarounds add to the base's. Limits and tuning override it key by key."""
    if "base" not in table:
        return table
    base = _named(table["base"])
    merged = base | table
    merged["workarounds"] = [*base.get("workarounds", []), *table.get("workarounds", [])]
    for key in ("limits", "tuning"):
        merged[key] = base.get(key, {}) | table.get(key, {})
    merged["operators"] = dict(base["operators"])
    for types, names in schema.convert(table, _File).operators.items():
        merged["operators"][types] = [*base["operators"].get(types, []), *names]
    return merged


def _target(
    name: str, flag: str, table: Table, removed: Iterable[str] = (), described: bool = False
) -> Target:
    file: _File = schema.convert(table, _File)
    _check_values(file)
    flags: tuple[str, ...] = ("--target", flag)
    if removed := sorted(removed):
        name = f"{name} without {', '.join(removed)}"
        flags += ("--without", ",".join(removed))
    without = _removed(file.without).union(removed)
    products = _products(file.native)[: 1 if file.version else None]
    spare = _operators(file.spare, without)
    profile = Profile(
        name=name,
        operators=_operators(file.operators, without),
        workarounds=frozenset(schema.known("workaround", x, WORKAROUNDS) for x in file.workarounds),
        tuning=file.tuning,
        max_rank=file.max_rank,
        static_shapes=file.static_shapes,
        spare=spare if described else {},
        last_opsets={
            bug.op: bug.from_opset - 1
            for product in products
            for bug in product.operator_bugs
            if product.covered(file.version).overlaps(bug.versions)
        },
    )
    hints = {key: hint for key, hint in get_type_hints(Profile).items() if key in _LIMITS}
    return Target(
        profile=replace(profile, **schema.keywords(hints, dict(file.limits), "limits")),
        covers=file.covers,
        evidence=file.evidence,
        products=products,
        runtime=None if described else file.runtime,
        prefers_native=file.prefers_native,
        newest_opset=file.max_opset,
        version=file.version,
        placement_checks=file.placement_checks,
        also_runs=spare,
        described=described,
        without=without,
        flags=flags,
    )


def _check_values(file: _File) -> None:
    if file.max_opset is not None and file.max_opset < 11:
        raise InputError(f"`max_opset` is {file.max_opset}, but no model is lowered below opset 11")
    if file.max_rank is not None and file.max_rank < 1:
        raise InputError(f"`max_rank` is {file.max_rank}, but should be a number of axes such as 4")
    for key, value in file.limits.items():
        if type(value) is int and value < 0:
            raise InputError(f"`limits.{key}` is {value}, but should not be negative")
    if file.version and not file.native:
        raise InputError("`version` needs a base that has versions, such as tensorrt")


def _removed(entries: Iterable[str]) -> frozenset[str]:
    """Entries of the form OP[:TYPE], spelt as ONNX spells them. Commas may join several."""
    words = (word.strip() for entry in entries for word in entry.split(","))
    return frozenset(map(_spelt, filter(None, words)))


def _spelt(entry: str) -> str:
    op, colon, dtype = map(str.strip, entry.removeprefix("onnx::").partition(":"))
    dtype = {"float": "float32", "double": "float64"}.get(dtype.lower(), dtype)
    try:
        op = schema.known("operator", op, _operator_names())
        return f"{op}:{schema.known(f'type for {op},', dtype, _TYPES)}" if colon else op
    except InputError as error:
        raise InputError(f"{error}; write entries as in Floor,Gather:int32,Gather:int64") from None


@functools.cache
def _operator_names() -> frozenset[str]:
    """Those of the standard, and the plugin samplers that a runtime ships."""
    natives = (_named(name).get("native", {}) for name in _NAMES)
    plugins = (runs["op"] for native in natives for runs in native.get("runs", ()))
    return frozenset(each.name for each in defs.get_all_schemas()).union(plugins)


def _operators(by_type: Mapping[str, tuple[str, ...]], without: frozenset[str]) -> Operators:
    """A key is a type, "index" for both int32 and int64, "any", or "except"."""
    without |= _removed(by_type.get("except", ()))
    allowed = {}
    for key, names in by_type.items():
        key = schema.known("operand type", key, [*_TYPES, *_TYPE_GROUPS, "except"])
        if key == "except":
            continue
        ops = [schema.known("operator", name, _operator_names()) for name in names]
        for kind in _TYPE_GROUPS.get(key, [key]):
            later = _FIRST_OPSET | (_FIRST_OPSET_FOR_INTEGERS if _TYPES[kind] in INTEGERS else {})
            for op in ops:
                if without.isdisjoint({op, f"{op}:{kind}"}):
                    allowed[op, _TYPES[kind]] = later.get(op, limits.OLDEST_OPSET)
    return allowed


def _products(native: Product | None) -> tuple[Product, ...]:
    def of(name: str) -> Product:
        product: Product = schema.convert(_named(name).get("native"), Product, f"native of {name}")
        return product

    if native is None:
        return ()
    if native.falls_back_to:
        shared = (gap for gap in of(native.falls_back_to).gaps if gap.shared)
        native = replace(native, gaps=(*shared, *native.gaps))
    return (native, of(native.also_covers)) if native.also_covers else (native,)


TARGETS = {name: _target(name, name, _named(name)) for name in _NAMES}
