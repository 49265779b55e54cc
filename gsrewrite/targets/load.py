"""Read a target from its TOML file."""

import functools
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from importlib import resources
from typing import Any, get_type_hints

from onnx import TensorProto

from gsrewrite import limits
from gsrewrite.emit.profile import Operators, Profile, Tuning
from gsrewrite.emit.quirks import Quirk
from gsrewrite.errors import InputError
from gsrewrite.model.tensors import INTEGERS, type_name
from gsrewrite.targets import placement, schema
from gsrewrite.targets.native import Product
from gsrewrite.targets.target import Target
from gsrewrite.targets.versions import is_version

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_FOLDER = resources.files("gsrewrite.targets") / "builtin"
_FILES = {
    each.name.removesuffix(".toml") for each in _FOLDER.iterdir() if each.name.endswith(".toml")
}
_NAMES = ("generic", *sorted(_FILES - {"generic"}))
_TYPES = {type_name(dtype): dtype for dtype in TensorProto.DataType.values()}

# The first opset at which the new nodes may use an operator, where that is not the oldest one.
_FIRST_OPSET = {"ThresholdedRelu": 10} | dict.fromkeys(
    ["GatherElements", "GatherND", "Loop", "Range", "Round", "Shape"], 11
)
_FIRST_OPSET_FOR_INTEGERS = {"Clip": 12, "Max": 12, "Min": 12, "Relu": 14}


@dataclass(frozen=True)
class _File:
    """The keys of a target file."""

    base: str | None = None  # a built-in target, which gives each key that this file leaves out
    max_opset: int | None = None
    max_rank: int | None = None
    static_shapes: bool = False
    covers: str = ""
    evidence: str = ""
    runtime: str | None = None
    prefers_native: bool = False
    workarounds: tuple[str, ...] = ()
    placement_checks: tuple[placement.Check, ...] = ()
    operators: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # by operand type
    limits: Mapping[str, Any] = field(default_factory=dict)  # fields of Profile
    tuning: Tuning = field(default_factory=Tuning)
    native: Product | None = None


def find_target(text: str) -> Target:
    """Read NAME or NAME@VERSION."""
    name, at, version = str(text).lower().partition("@")
    if (target := TARGETS.get(name)) is None:
        raise InputError(f"unknown target {name!r}: choose one of {', '.join(TARGETS)}")
    if not at:
        return target
    if not target.products:
        raise InputError(f"target {name} stands for many runtimes, so it takes no version")
    if not is_version(version):
        raise InputError(f"{text!r} has no version: write it as {name}@{target.products[0].newest}")
    profile = replace(target.profile, name=f"{name}@{version}")
    return replace(target, profile=profile, products=target.products[:1], version=version)


@functools.cache
def _builtin(name: str) -> dict[str, Any]:
    return _inherit(tomllib.loads((_FOLDER / f"{name}.toml").read_text("utf-8")))


def _inherit(table: dict[str, Any]) -> dict[str, Any]:
    """Operators add to those of the base, and limits and tuning override it key by key."""
    if "base" not in table:
        return table
    base = _builtin(table["base"])
    merged = base | table
    for key in ("limits", "tuning"):
        merged[key] = base.get(key, {}) | table.get(key, {})
    merged["operators"] = dict(base["operators"])
    for types, names in table.get("operators", {}).items():
        merged["operators"][types] = [*base["operators"].get(types, []), *names]
    return merged


def _target(name: str, table: dict[str, Any]) -> Target:
    file: _File = schema.convert(table, _File)
    profile = Profile(
        name=name,
        operators=_operators(file.operators),
        quirks=frozenset(Quirk[each.upper()] for each in file.workarounds),
        tuning=file.tuning,
        max_rank=file.max_rank,
        static_shapes=file.static_shapes,
        **schema.keywords(get_type_hints(Profile), dict(file.limits), "limits"),
    )
    return Target(
        profile=profile,
        covers=file.covers,
        evidence=file.evidence,
        products=_products(file.native),
        runtime=file.runtime,
        prefers_native=file.prefers_native,
        newest_opset=file.max_opset,
        placement_checks=file.placement_checks,
    )


def _operators(by_type: Mapping[str, tuple[str, ...]]) -> Operators:
    """A key is a type, "index" for both int32 and int64, "any", or "except"."""
    groups = {"any": list(_TYPES), "index": ["int32", "int64"], "except": []}
    allowed = {}
    for key, names in by_type.items():
        for dtype in (_TYPES[each] for each in groups.get(key, [key])):
            later = _FIRST_OPSET | (_FIRST_OPSET_FOR_INTEGERS if dtype in INTEGERS else {})
            allowed |= {(op, dtype): later.get(op, limits.OLDEST_OPSET) for op in names}
    for entry in by_type.get("except", ()):
        op, _, name = entry.partition(":")
        del allowed[op, _TYPES[name]]
    return allowed


def _products(native: Product | None) -> tuple[Product, ...]:
    def of(name: str) -> Product:
        product: Product = schema.convert(_builtin(name)["native"], Product)
        return product

    if native is None:
        return ()
    if native.falls_back_to:
        shared = (gap for gap in of(native.falls_back_to).gaps if gap.shared)
        native = replace(native, gaps=(*shared, *native.gaps))
    return (native, of(native.also_covers)) if native.also_covers else (native,)


TARGETS = {name: _target(name, _builtin(name)) for name in _NAMES}
