"""The ways to compute samples, and the choice among them.

A form is a module with `applies`, `cost` (its rank among those that apply) and `build`. It gets
coordinates, not indices, and owns its layout and its tiles.
"""

from types import ModuleType

from gsrewrite.errors import Refusal
from gsrewrite.sampling import Samples, Sampling
from gsrewrite.sampling.forms import elements, native, ramps, rows

FORMS = (native, ramps, rows, elements)


def _choose(s: Sampling) -> ModuleType:
    if not (able := [form for form in FORMS if form.applies(s)]):
        raise Refusal(
            f"target {s.builder.profile.name} has no form for it; export with static shapes and "
            "floats, or choose another --target"
        )
    return min(able, key=lambda form: form.cost(s))


def sample(s: Sampling) -> Samples:
    samples: Samples = _choose(s).build(s)
    if s.merge is None or samples.merged:
        return samples
    rows = samples.result.arrange("nh", "p", "c")
    rows = s.merge.apply(rows, s.coordinates["nh"], s.coordinates["p"], s.image["c"])
    return Samples(s.merge.result(rows, s), samples.method)
