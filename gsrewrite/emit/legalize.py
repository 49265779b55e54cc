"""Fit a lowering's graph to a target: apply its workarounds, and substitute for what it lacks."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import Any

from gsrewrite.emit import ranks
from gsrewrite.emit.graph import FOLD_LIMIT, Builder, Value
from gsrewrite.emit.profile import Profile
from gsrewrite.emit.semantics import PSEUDO_OPS, Shape, elements, is_static
from gsrewrite.emit.substitutes import FINITE_ONLY, SUBSTITUTES, Rule
from gsrewrite.emit.workarounds import WORKAROUNDS
from gsrewrite.errors import Refusal
from gsrewrite.model.tensors import BOOL, FLOAT32

GATHERS = ("Gather", "GatherElements", "GatherND")
NEEDS_STATIC_SHAPES = (
    "its sizes are known only at run time, which target {} does not allow; export with static "
    "shapes, and with any sizes that it reads as constants"
)


class Unsupported(Refusal):
    """The target lacks an operator, and something that each of its substitutes needs."""

    def __init__(self, pairs: set[tuple[str, int]]) -> None:
        super().__init__(", ".join(sorted({op_type for op_type, _ in pairs})))
        self.lacking = pairs  # (operator, operand type)


def legalize(result: Value, profile: Profile, opset: int) -> Value:
    """A copy of the graph that the target runs. Raises Refusal if there is none."""
    legalizer = Legalizer(profile, opset)
    legalizer.decides_ties = result.builder.decides_ties
    legal = legalizer.copy(result).cast(result.dtype)
    check(legal, profile, opset)
    return legal


class Legalizer(Builder):
    """A builder that passes each node through the rules, those that a rule makes included."""

    def __init__(self, profile: Profile, opset: int, whole_scope: bool = False) -> None:
        super().__init__(fold_limit=max(FOLD_LIMIT, profile.fold_limit))
        self._profile, self._opset = profile, opset
        self.max_rank = profile.max_rank
        self._workarounds = [
            each
            for name, each in sorted(WORKAROUNDS.items(), key=lambda item: item[1].innermost)
            if name in profile.workarounds and each.whole_scope == whole_scope
        ]
        self._active: set[object] = set()  # the rules that are running, and what they replace

    def add(
        self,
        op: str,
        inputs: list[Value],
        attributes: dict[str, Any],
        dtype: int,
        shapes: list[Shape],
    ) -> list[Value]:
        most = None if _shields_dequantized(op, inputs) else self.max_rank
        if most and (outputs := ranks.lowered(op, inputs, attributes, most)):
            return outputs
        for each in self._workarounds:
            if op in each.op_types and each not in self._active:
                try:
                    with self._within(each):
                        if outputs := self._apply(each.rule, op, inputs, attributes):
                            return list(map(_with_shape, outputs, shapes))
                except Unsupported:
                    if not each.optional:
                        raise
        missing = lacking(op, inputs, attributes, self._profile, self._opset)
        if missing is None:
            return super().add(op, inputs, attributes, dtype, shapes)

        missed = set() if op in PSEUDO_OPS else {missing}
        for rule in () if missing in self._active else SUBSTITUTES[op]:
            if rule in FINITE_ONLY and not self._profile.finite_inputs:
                continue
            try:
                with self._within(missing):
                    if outputs := self._apply(rule, op, inputs, attributes):
                        return list(map(_with_shape, outputs, shapes))
            except Unsupported as error:
                missed |= error.lacking
        raise Unsupported(missed)

    @contextmanager
    def _within(self, key: object) -> Iterator[None]:
        self._active.add(key)
        try:
            yield
        finally:
            self._active.remove(key)

    def _apply(
        self, rule: Rule, op: str, inputs: list[Value], attributes: dict[str, Any]
    ) -> list[Value]:
        """A rule for several operators is told which. One for an Input gets the builder."""
        extra = {"op_type": op} if _takes_op_type(rule) else {}
        arguments: list[Any] = inputs or [self]
        outputs = rule(*arguments, **attributes, **extra)
        return [outputs] if isinstance(outputs, Value) else outputs or []


def _with_shape(x: Value, shape: Shape) -> Value:
    """A rule keeps a node's shape, so its sizes need not be measured again."""
    return replace(x, shape=shape) if None in x.shape else x


@cache
def _takes_op_type(rule: Rule) -> bool:
    return "op_type" in inspect.signature(rule).parameters


def _shields_dequantized(op: str, inputs: list[Value]) -> bool:
    """Such a node of `keep_dequantized_in_float` is of no use behind a Reshape."""
    source = inputs[0].producer if op in ("Cast", "Max") else None
    if source is None or source.op != "Input":
        return False
    return source.attrs["tensor"].quantization_scale is not None


def lacking(
    op: str, inputs: list[Value], attributes: dict[str, Any], profile: Profile, opset: int
) -> tuple[str, int] | None:
    """The allow-list: the operator and type that the target would need for this node, or None."""
    if op in ("Input", "LoopIndex", "GridSample"):  # a GridSample is judged by its kind, beforehand
        return None
    types = [inputs[1 if op == "Where" else 0].dtype or FLOAT32]  # the model may not tell its type
    if op == "Cast":
        types = [dtype for dtype in (*types, attributes["to"]) if dtype != BOOL]
    too_new = ("allowzero" in attributes and opset < 14) or (
        opset < {"Slice": 10, "Split": 13}.get(op, 0) and any(x.array is None for x in inputs[1:])
    )
    if too_new:
        return op, 0
    return next(((op, dtype) for dtype in types if not profile.allows(op, dtype, opset)), None)


def check(result: Value, profile: Profile, opset: int) -> None:
    """Hold every node that the result needs to the target's operators and limits."""
    b, name = result.builder, profile.name
    for node in b.finish(result):
        inputs, outputs = b.inputs_of(node), b.outputs_of(node)
        if missing := lacking(node.op, inputs, node.attrs, profile, opset):
            raise Unsupported({missing})
        if profile.static_shapes and not all(is_static(x.shape) for x in outputs):
            raise Refusal(NEEDS_STATIC_SHAPES.format(name))
        if (entries := table_length(node.op, inputs, node.attrs) or 0) > 2**profile.index_bits:
            raise Refusal(
                f"its input has {entries:,} entries to index, and target {name} is exact only up "
                f"to 2^{profile.index_bits}; export with a smaller image"
            )
        if (largest := max(elements(x.shape) or 0 for x in outputs)) > profile.max_elements:
            raise Refusal(
                f"it has a tensor with {largest:,} entries to index, and the kernels of target "
                f"{name} count in int32; export with a smaller batch or image"
            )
        # The model's own tensors keep their rank, and so do the nodes that take them in or out.
        at_an_end = node.op in ("Input", "Cast", "Reshape", "Shape", "Size", "GridSample")
        rank = max(len(x.shape) for x in (*inputs, *outputs))
        at_an_end |= _shields_dequantized(node.op, inputs)
        if not at_an_end and rank > (profile.max_rank or rank):
            static = all(is_static(x.shape) for x in outputs)
            raise Refusal(
                f"its {node.op} would have {rank} axes, and target {name} takes at most "
                f"{profile.max_rank}; {'' if static else 'export with static shapes, or '}"
                "raise max_rank"
            )


def table_length(op: str, inputs: list[Value], attributes: dict[str, Any]) -> int | None:
    """How many entries a node's indices choose from: 0 if it has none, None if that is dynamic."""
    if op not in GATHERS or not inputs[0].holds_pixels:
        return 0
    length = inputs[0].shape[attributes.get("axis", 0)]
    return length if isinstance(length, int) else None
