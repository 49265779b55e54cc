"""From what a region computes to a graph that the target runs: lower, then legalize."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from gsrewrite import operators, patterns
from gsrewrite.emit.graph import Builder, Value
from gsrewrite.emit.layout import Labelled
from gsrewrite.emit.legalize import NEEDS_STATIC_SHAPES, Unsupported, lacking, legalize
from gsrewrite.emit.semantics import is_static
from gsrewrite.errors import Refusal
from gsrewrite.model.tensors import FLOAT32, FLOAT64, INT32, INT64, type_name
from gsrewrite.operators.base import Description
from gsrewrite.operators.grid_sample import standard_node
from gsrewrite.passes.choose import candidates, objection_to_ramps
from gsrewrite.sampling import forms
from gsrewrite.sampling.forms import Form
from gsrewrite.sampling.spec import Sample, Sampling
from gsrewrite.targets import TARGETS, Target

_GENERIC = TARGETS["generic"]
_KNOWN = {**_GENERIC.also_runs, **_GENERIC.profile.operators}  # what a refusal may ask for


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
        found = self._search(preferred)
        if isinstance(found, list):
            raise Refusal(self._explanation(found))
        return found

    def _search(self, preferred: Form | None = None) -> Replacement | list[Refusal]:
        failures: list[Refusal] = []
        for form in [preferred, *self.forms()] if preferred else self.forms():
            try:
                return self.build(form)
            except Refusal as refusal:
                failures.append(refusal)
        return failures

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

    def build(self, form: Form | None) -> Replacement:
        """The target's spare operators are used only where its usual ones do not suffice."""
        lowered = self._lower(partial(forms.sample, form))  # type: ignore[arg-type]
        profile = self.target.profile
        try:
            return Replacement(form, legalize(lowered, profile, self.opset))
        except Unsupported:
            if not profile.spare:
                raise
        everything = profile.with_operators(profile.spare)
        return Replacement(form, legalize(lowered, everything, self.opset))

    def _lower(self, sample: Sample) -> Value:
        doubles = self.target.profile.allows("Mul", FLOAT64, self.opset)
        b, result = Builder(FLOAT64 if doubles else FLOAT32), self.description.result
        b.decides_ties = self.description.rounds
        if 0 in result.dims and is_static(result.dims):
            return b.constant(np.zeros(result.dims), FLOAT32).cast(result.dtype)
        if self.converts:
            return standard_node(b, self.description)  # type: ignore[arg-type]
        pattern = patterns.LOWERINGS.get(type(self.description))
        lower = pattern or operators.operator_of(self.description).lowering
        return lower(b, self.description, sample)

    def _explanation(self, failures: list[Refusal]) -> str:
        name, profile, s = self.target.name, self.target.profile, self.sampling()
        if limits := [each for each in failures if not isinstance(each, Unsupported)]:
            return str(limits[0])
        needed = {
            op for each in failures if isinstance(each, Unsupported) for op, _ in each.lacking
        }
        if "Loop" in needed:
            return (
                f"with sampling_ratio 0 it needs a Loop, which target {name} lacks; export with a "
                "fixed sampling_ratio, or choose another --target"
            )
        dynamic = self._has_dynamic_sizes()
        if dynamic and profile.static_shapes:
            return NEEDS_STATIC_SHAPES.format(name)
        reason = f"target {name} has no exact form for it at opset {self.opset}"
        reason += f"; {self._what_is_enough(needed)}"
        if s and needed & {"Gather", "Cast"} and (against := objection_to_ramps(s, profile)):
            reason += f". The gather-free form {against}"
            change = "with static shapes" if dynamic else "with a smaller image or fewer points"
            return (
                f"{reason}. Export {change}, leave the sampler to the CPU with --keep, or choose "
                "another --target"
            )
        if dynamic:
            return f"{reason}. Export with static shapes, or choose another --target"
        return f"{reason}. Leave the sampler as it is with --keep, or choose another --target"

    def _has_dynamic_sizes(self) -> bool:
        """Whether the lowering reads any size at run time, from a shape or from a tensor."""
        result = self._lower(partial(forms.sample, self.forms()[0]))  # type: ignore[arg-type]
        b = result.builder
        return any(
            node.op == "SizeToNumber" or not is_static(b.outputs_of(node)[0].shape)
            for node in b.finish(result)
        )

    def _what_is_enough(self, needed: set[str]) -> str:
        """Each claim is tried. `needed` has the operators at which the forms stopped."""
        enough = [op_type for op_type in sorted(needed) if self._built_with({op_type})]
        if len(enough) > 1:
            return f"any one of {', '.join(map(self._named, enough))} would be enough"
        if enough:
            return f"{self._named(enough[0])} would be enough"
        if found := self._built_with({op_type for op_type, _ in _KNOWN}):
            b, profile = found.result.builder, self.target.profile
            has = profile.with_operators(profile.spare)
            uses = (lacking(x.op, b.inputs_of(x), x.attrs, has, self.opset) for x in b.graph.nodes)
            if (together := {pair[0] for pair in uses if pair}) and self._built_with(together):
                return f"it would take {', '.join(map(self._named, sorted(together)))} together"
        return f"it lacks {', '.join(sorted(needed))} for the types or the opset of this model"

    def _built_with(self, op_types: set[str]) -> Replacement | None:
        """What would be built if the target had these operators too."""
        more = {pair: opset for pair, opset in _KNOWN.items() if pair[0] in op_types}
        profile = self.target.profile
        own = {pair: opset for pair, opset in more.items() if pair in _GENERIC.profile.operators}
        richer = replace(profile.with_operators(own), spare={**more, **profile.spare})
        found = replace(self, target=replace(self.target, profile=richer))._search()
        return None if isinstance(found, list) else found

    def _named(self, op_type: str) -> str:
        """With its types, if the target has it for others."""
        profile = self.target.profile
        has = {dtype for op, dtype in (*profile.operators, *profile.spare) if op == op_type}
        missing = {dtype for op, dtype in _KNOWN if op == op_type} - has
        types = [type_name(x) for x in (FLOAT32, INT32, INT64) if x in missing]
        return f"{op_type} on {' and '.join(types)}" if has and types else op_type
