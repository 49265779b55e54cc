"""What a runtime does with the sampler nodes themselves: the `[native]` table of a target file.

The conformance suite tests each entry on the real runtime, unless the file marks it as read.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from gsrewrite.model.tensors import type_name
from gsrewrite.operators.base import NodeTraits
from gsrewrite.targets.versions import Span, Version

Verdict = Literal["runs", "rejected", "cpu", "wrong", "unproven"]

Trait = Literal[
    # Fields of `NodeTraits`, which must have one of the listed values.
    "rank",
    "mode",
    "padding",
    "aligned",
    "lone_pixel",
    "lone_image",
    "constant_batch",
    "dynamic",
    "prepared",
    "domain",
    "omits_input",
    # See `_has_trait`.
    "from_opset",
    "any_type",
    "only_types",
    "mixed_types",
    "attributes",
    "uneven_pads",
    "square",
    "positive",
    "negative",
]
Condition = Mapping[Trait, tuple[bool | int | str, ...]]  # all of its traits must hold


@dataclass(frozen=True)
class Runs:
    """Sampler nodes that a runtime is known to run, where no gap says otherwise."""

    op: str
    ranks: frozenset[int]
    types: frozenset[str]  # of any one input
    domains: frozenset[str] = frozenset({""})  # "*" for a plugin, which goes by its name alone

    def has_domain(self, domain: str) -> bool:
        return not self.domains.isdisjoint({domain, "*"})

    def covers(self, traits: NodeTraits) -> bool:
        return (
            traits.op_type == self.op
            and self.has_domain(traits.domain)
            and traits.rank in self.ranks
            and set(map(type_name, traits.types)) <= self.types
        )


@dataclass(frozen=True)
class Gap:
    """Sampler nodes that some versions of a runtime do not run correctly."""

    verdict: Verdict
    op: tuple[str, ...] = ()  # by default, every sampler
    what: str = ""  # the condition in words; it follows the operator's name in a message
    when: Condition = field(default_factory=dict)
    unless: Condition = field(default_factory=dict)
    before: Version | None = None  # the first version that is free of it
    shared: bool = False  # it holds for the products that name this one in `falls_back_to`

    @property
    def versions(self) -> Span:
        return Span(before=self.before)

    def applies(self, traits: NodeTraits) -> bool:
        if self.op and traits.op_type not in self.op:
            return False
        return _holds(self.when, traits) and not (self.unless and _holds(self.unless, traits))

    def describe(self, op_type: str) -> str:
        return f"{op_type} {self.what}".strip() if self.op else self.what


@dataclass(frozen=True)
class OperatorBug:
    """A plain operator that some versions lack or get wrong from an opset on."""

    op: str
    from_opset: int
    before: Version | None = None  # the first version that is free of it

    @property
    def versions(self) -> Span:
        return Span(before=self.before)


@dataclass(frozen=True)
class Product:
    """What is known of one runtime's own samplers. All else is unproven."""

    title: str
    oldest: Version  # the first version that a target without one covers
    newest: Version  # the last that is known
    runs: tuple[Runs, ...] = ()
    gaps: tuple[Gap, ...] = ()
    operator_bugs: tuple[OperatorBug, ...] = ()
    falls_back_to: str | None = None  # a built-in target, whose shared gaps hold here too
    also_covers: str | None = None  # a built-in target that must run a node too, with no version
    miscompiles_attention: Span | None = None  # users report it of these versions

    def covered(self, version: str | None) -> Span:
        """The versions that a target stands for, with this version or with none."""
        return Span.of(version) if version else Span(self.oldest)


def _holds(condition: Condition, traits: NodeTraits) -> bool:
    return all(_has_trait(traits, trait, values) for trait, values in condition.items())


def _has_trait(traits: NodeTraits, trait: Trait, values: tuple[Any, ...]) -> bool:
    types = set(map(type_name, traits.types))
    attributes = traits.attributes or {}
    named = [attributes[name] for name in values if name in attributes]
    match trait:
        case "from_opset":
            return any(isinstance(first, int) and traits.opset >= first for first in values)
        case "any_type":
            return not types.isdisjoint(values)
        case "only_types":
            return types.issubset(values)
        case "mixed_types":
            return (len(types) > 1) in values
        case "attributes":  # a node that is yet to be written may get any of them
            return traits.attributes is None or traits.attributes.keys() >= set(values)
        case "uneven_pads":
            pads = list(attributes["pads"].ints) if "pads" in attributes else []
            return (pads[: len(pads) // 2] != pads[len(pads) // 2 :]) in values
        case "square":  # each of these attributes is the same along both axes
            return all(len(each.ints) > 1 and len(set(each.ints)) == 1 for each in named)
        case "positive":
            return any(each.i > 0 for each in named)
        case "negative":
            return any(each.i < 0 for each in named)
    return getattr(traits, trait) in values
