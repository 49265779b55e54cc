"""The ways to compute samples, and the choice among them.

A form is a module with `applies`, `cost` (its rank among those that apply) and `build`. It gets
coordinates, not indices, and owns its layout and its tiles.
"""

from gsrewrite.errors import Refusal
from gsrewrite.sampling import Samples, Sampling
from gsrewrite.sampling.forms import elements, rows

FORMS = (elements, rows)


def sample(s: Sampling) -> Samples:
    able = [form for form in FORMS if form.applies(s)]
    if not able:
        raise Refusal(
            f"target {s.builder.profile.name} has no form for it; export with static shapes and "
            "float32, or choose another --target"
        )
    samples: Samples = min(able, key=lambda form: form.cost(s)).build(s)
    if s.filters is None or samples.filtered:
        return samples
    rows = samples.result.arrange("nh", "p", "c")
    rows = s.filters.apply(rows, s.coordinates["nh"], s.coordinates["p"], s.image["c"])
    return Samples(s.filters.result(rows, s), samples.method)
