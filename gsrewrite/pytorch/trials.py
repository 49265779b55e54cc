"""Run the module on its example and on other inputs, each time from the same state."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from gsrewrite.pytorch import variations
from gsrewrite.pytorch.functions import Application, Forward, intercepted
from gsrewrite.pytorch.kernels import Hooks, identity
from gsrewrite.pytorch.patching import is_plain, is_tracing, tensors_in, unseen
from gsrewrite.pytorch.running import array, brief
from gsrewrite.pytorch.state import State
from gsrewrite.pytorch.subject import Inputs, Subject
from gsrewrite.pytorch.trace import Trace, trace

_LARGEST_DOUBLED = 2**20  # input elements
_MOST_ALONE = 8  # inputs that are changed one at a time


@dataclass(frozen=True)
class Trial:
    inputs: Inputs
    outputs: Sequence[Any]  # arrays
    trace: Trace | None


@dataclass
class Bench:
    subject: Subject
    hooks: Hooks
    start: State
    tracing: bool
    # A first call of each hooked Function, and of each that no trace could look into.
    hooked: dict[str, Application] = field(default_factory=dict)
    unseen: dict[str, Application] = field(default_factory=dict)
    kept: set[str] = field(default_factory=set)  # the names of those that write their own node
    refusal: str = ""  # the module's latest error

    def __post_init__(self) -> None:
        self.start.restore()  # the module may have changed its example in place
        self.subject = replace(self.subject, example=variations.copied(self.subject.example))

    def run(self, inputs: Inputs, start: State | None = None) -> Trial | None:
        """None if the module refuses these inputs."""
        subject, traced = self.subject, None
        (start or self.start).restore()
        gradients = torch.is_grad_enabled()
        try:
            # In inference mode, operators would reach the watch before they are taken apart.
            with (
                subject.exporting(),
                torch.inference_mode(False),
                torch.set_grad_enabled(gradients),
            ):
                if self.tracing:
                    traced = trace(subject, variations.copied(inputs), self.hooks, self._see)
                outputs = traced.outputs if traced else self._call(variations.copied(inputs))
            arrays = [array(each) for each in subject.results(outputs)]
        except Exception as error:  # the module's own
            self.refusal = brief(error)
            return None
        return Trial(inputs, arrays, traced and replace(traced, outputs=None))

    def positions(self, floating: bool) -> list[int]:
        return [
            index
            for index, each in enumerate(tensors_in(self.subject.example))
            if is_plain(each) and each.is_floating_point() == floating and not each.is_complex()
        ]

    def nearby(self) -> list[Trial]:
        """With other floating-point values, which the file has to get right."""
        floats = self.positions(floating=True)
        # Zeros or ones alone may be dummies, or all that the module is made for. Try both.
        tensors = tensors_in(self.subject.example)
        uneven = [i for i in floats if tensors[i].numel() and tensors[i].min() != tensors[i].max()]
        found = self._varied(variations.nearby, uneven or floats, 1)
        if len(found) <= 1:
            found += self._varied(variations.nearby, floats, 2)
        return found or self._varied(variations.rolled, floats)

    def far(self) -> list[Trial]:
        """With values that may lie outside the module's domain."""
        return self._varied(variations.far, self.positions(floating=True))

    def integers(self) -> list[Trial]:
        """With other integers, which may be sizes that no longer fit the other inputs."""
        tensors, whole = tensors_in(self.subject.example), self.positions(floating=False)
        if self.hooked or self.kept or not all(each.is_cpu for each in tensors):
            # Such kernels check no address, so nothing may grow.
            return self._varied(variations.smaller, [i for i in whole if tensors[i].any()])
        found = self._varied(variations.smaller, whole)
        return found or self._varied(variations.rolled, whole)

    def resized(self) -> list[Trial]:
        """With each dynamic axis doubled. Kernels take sizes on trust, so they get no others."""
        example, axes = self.subject.example, self.subject.dynamic_axes
        sizes = [t.numel() * 2 ** len(axes.get(i, ())) for i, t in enumerate(tensors_in(example))]
        if not axes or self.hooked or self.kept or sum(sizes) > _LARGEST_DOUBLED:
            return []
        return [trial] if (trial := self.run(variations.doubled(example, axes))) else []

    def _varied(self, change: variations.Change, which: list[int], seed: int = 0) -> list[Trial]:
        """Change all these inputs or, if the module refuses that, each alone."""

        def attempt(some: list[int]) -> Trial | None:
            return self.run(variations.changed(self.subject.example, change, some, seed))

        if which and (trial := attempt(which)):
            return [trial]
        alone = which[:_MOST_ALONE] if len(which) > 1 else []
        return [trial for index in alone if (trial := attempt([index]))]

    def _call(self, inputs: Inputs) -> Any:
        def handle(application: Application, forward: Forward) -> Any:
            self._see(application)
            return forward()

        with intercepted(handle):
            return self.subject.module(*inputs.args, **inputs.kwargs)

    def _see(self, application: Application) -> None:
        key, traced = identity(application.function), is_tracing()
        with unseen():
            if call := self.hooks.read(application):
                calls, key = self.hooked, f"{key} {len(call.inputs)} {call.attributes}"
            elif self.subject.keeps(application.function):
                self.kept.add(application.name)
                return
            elif traced:
                return
            else:
                calls = self.unseen
            if key not in calls:
                args, kwargs = variations.copied(Inputs(application.args, application.kwargs))
                calls[key] = replace(application, args=args, kwargs=kwargs)
