"""The passes, in order: find, plan, build, splice."""

import itertools
import math
from dataclasses import replace

from onnx import ModelProto

from gsrewrite.emit.builder import Builder
from gsrewrite.model import opset, walk
from gsrewrite.model.editing.declarations import refresh_declarations
from gsrewrite.model.editing.measuring import without_guesses
from gsrewrite.model.editing.splice import Edit, splice
from gsrewrite.model.inference import Reader
from gsrewrite.operators.record import Site
from gsrewrite.passes import summary
from gsrewrite.passes.build import Outcome, build
from gsrewrite.passes.find import survey
from gsrewrite.passes.options import Options, Progress, silent
from gsrewrite.passes.plan import plan
from gsrewrite.report import Report


def rewrite(
    model: ModelProto, options: Options, read: Reader, progress: Progress = silent
) -> Report:
    """Edit the model. Every replacement is built and validated before the first one goes in."""
    if options.opset is not None:
        opset.check_request(model, options.opset)
    options = options.for_model(model)
    found, unique = survey(model, read, options.assume_rank), walk.namer(model)

    total = sum(map(_weight, found.sites))
    edits: list[Edit] = []
    outcomes: dict[Site, Outcome] = {}
    for scope, group in itertools.groupby(found.sites, lambda site: site.scope):
        sites, version = list(group), options.opset_of(scope)
        planned = plan(scope, sites, options)
        shares = {site.index: _weight(site) / total for site in sites}
        steps = progress(planned.steps, "Rewriting")
        builder = Builder(options.target.profile, version)
        built = build(scope, steps, builder, options.target, shares, unique)
        edits += [without_guesses(edit, version, unique) for edit in built.edits]
        edits += [Edit(scope, dead, [], set(scope.body.node[dead].input)) for dead in planned.dead]
        for site in sites:
            outcome = built.outcomes.get(site.index, Outcome("kept"))
            outcomes[site] = replace(
                outcome, note=outcome.note or planned.notes.get(site.index, "")
            )

    report = summary.rewritten(model, found, options, outcomes)  # raises if any is refused
    lowered, notes = [], []
    if options.opset is not None:
        lowered = opset.downgrades(found.inferred.scopes, edits, options.opset, unique)
    with opset.downgrading(model, options.opset, read):
        if edits or lowered:
            if stale := refresh_declarations(found.inferred.scopes, edits):
                notes.append(f"corrected {stale} declared shapes that the inputs do not bear out")
            splice(model, found.inferred, edits + lowered)
    return replace(report, nodes_after=summary.count(model), notes=(*report.notes, *notes))


def check(model: ModelProto, options: Options, read: Reader) -> Report:
    return summary.checked(model, survey(model, read), options)


def _weight(site: Site) -> int:
    """A sampler's claim on the model's budget for tiles."""
    dims = site.reading.description.result.dims if site.reading else ()
    return math.prod(size for size in dims if isinstance(size, int)) or 1
