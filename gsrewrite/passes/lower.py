"""From what a region computes to a graph that the target runs: lower, then legalize."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from gsrewrite import operators, patterns
from gsrewrite.emit.graph import Builder, Value
from gsrewrite.emit.layout import Labelled
from gsrewrite.emit.legalize import NEEDS_STATIC_SHAPES, Unsupported, legalize
from gsrewrite.emit.profile import Profile
from gsrewrite.emit.semantics import is_static
from gsrewrite.errors import Refusal
from gsrewrite.model.tensors import FLOAT32, FLOAT64, NUMBERS, type_name
from gsrewrite.operators.base import Description
from gsrewrite.operators.grid_sample import standard_node
from gsrewrite.passes.choose import candidates, objection_to_ramps
from gsrewrite.sampling import forms
from gsrewrite.sampling.forms import Form
from gsrewrite.sampling.spec import Sample, Sampling
from gsrewrite.targets import Target


@dataclass(frozen=True)
class Replacement:
    form: Form | None  # None if it samples nothing, or is the standard node
    result: Value  # of a legal graph


@dataclass(frozen=True)
class Job:
    """What is to be replaced, and for which target. Nothing else decides the result."""

    description: Description
    target: Target
    opset: int
    native: bool = False  # it may be built on the target's own GridSample
    converts: bool = False  # it is a GridSample, and is to become the standard node

    def first_legal(self, preferred: Form | None = None) -> Replacement:
        """Raises Refusal, with the way out, if no form can be legalized."""
        failures: list[Refusal] = []
        for form in [preferred, *self.forms()] if preferred else self.forms():
            try:
                return self.build(form)
            except Refusal as refusal:
                failures.append(refusal)
        raise Refusal(self._explanation(failures))

    def forms(self) -> list[Form | None]:
        s = self.sampling()
        return [*candidates(s, self.target, self.opset, self.native)] if s else [None]

    def sampling(self) -> Sampling | None:
        """The first that the lowering asks for. Any others are on images of the same kind."""
        asked: list[Sampling] = []

        def stop(s: Sampling) -> Labelled:
            asked.append(s)
            raise StopIteration

        with suppress(StopIteration):
            self._lower(stop)
        return next(iter(asked), None)

    def build(self, form: Form | None, profile: Profile | None = None) -> Replacement:
        """The target's spare operators are used only where its usual ones do not suffice."""
        lowered = self._lower(partial(forms.sample, form))  # type: ignore[arg-type]
        profile = profile or self.target.profile
        try:
            return Replacement(form, legalize(lowered, profile, self.opset))
        except Unsupported:
            if not profile.spare:
                raise
        everything = replace(profile, operators={**profile.spare, **profile.operators})
        return Replacement(form, legalize(lowered, everything, self.opset))

    def _lower(self, sample: Sample) -> Value:
        doubles = self.target.profile.allows("Mul", FLOAT64, self.opset)
        b, result = Builder(FLOAT64 if doubles else FLOAT32), self.description.result
        if 0 in result.dims and is_static(result.dims):
            return b.constant(np.zeros(result.dims), FLOAT32).cast(result.dtype)
        lower: Callable[..., Value] = (
            standard_node
            if self.converts
            else (
                patterns.LOWERINGS.get(type(self.description))
                or operators.operator_of(self.description).lowering
            )
        )
        return lower(b, self.description, sample)

    def _explanation(self, failures: list[Refusal]) -> str:
        name, s = self.target.name, self.sampling()
        if limits := [each for each in failures if not isinstance(each, Unsupported)]:
            return str(limits[0])
        lacking = {
            pair for each in failures if isinstance(each, Unsupported) for pair in each.lacking
        }
        needed = {op_type for op_type, _ in lacking}
        if self.target.profile.static_shapes and needed & {"Shape", "Range"}:
            return NEEDS_STATIC_SHAPES.format(name)
        if "Loop" in needed:
            return (
                f"with sampling_ratio 0 it needs a Loop, which target {name} lacks; export with a "
                "fixed sampling_ratio, or choose another --target"
            )
        reason = f"target {name} has no exact form for it at opset {self.opset}"
        if enough := list(self._enough(lacking)):
            some = enough[0] if len(enough) == 1 else f"any one of {', '.join(enough)}"
            reason += f"; {some} would be enough"
        else:
            reason += f"; it lacks several of {', '.join(sorted(needed))}"
        if (
            s
            and (against := objection_to_ramps(s, self.target.profile))
            and needed & {"Gather", "Cast"}
        ):
            return (
                f"{reason}. The gather-free form {against}. Export with a smaller static image or "
                "fewer points, leave the sampler to the CPU with --keep, or choose another --target"
            )
        static = (
            "with static shapes" if needed & {"Shape", "Range"} else "with other types or options"
        )
        return f"{reason}. Export {static}, or choose another --target"

    def _enough(self, lacking: set[tuple[str, int]]) -> Iterator[str]:
        """The operators that would each, by itself, let some form be legalized."""
        profile, options = self.target.profile, self.forms()
        for op_type in sorted({op_type for op_type, _ in lacking}):
            richer = _with(profile, ((op_type, dtype) for dtype in NUMBERS))
            if any(self._builds(form, richer) for form in options):
                types = sorted(type_name(dtype) for op, dtype in lacking if op == op_type and dtype)
                has_others = any(op == op_type for op, _ in profile.operators)
                yield f"{op_type} on {' and '.join(types)}" if has_others and types else op_type

    def _builds(self, form: Form | None, profile: Profile) -> bool:
        with suppress(Refusal):
            return bool(self.build(form, profile))
        return False


def _with(profile: Profile, operators: Iterable[tuple[str, int]]) -> Profile:
    return replace(profile, operators={**dict.fromkeys(operators, 0), **profile.operators})
