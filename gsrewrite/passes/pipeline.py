"""Find the samplers, plan each region (match, lower, legalize), build the edits, splice."""

import itertools
import json
from dataclasses import replace

from onnx import ModelProto

from gsrewrite.model import opset, walk
from gsrewrite.model.editing.declarations import refresh_declarations
from gsrewrite.model.editing.splice import Edit, splice
from gsrewrite.model.inference import Reader
from gsrewrite.model.metadata import Replacements, recorded_regions
from gsrewrite.operators.base import Site
from gsrewrite.passes import summary
from gsrewrite.passes.build import Outcome, build, record
from gsrewrite.passes.find import survey, with_hand_written
from gsrewrite.passes.options import Options, Progress, silent
from gsrewrite.passes.plan import Plan, plan
from gsrewrite.report import Report
from gsrewrite.version import __version__


def rewrite(
    model: ModelProto, options: Options, read: Reader, progress: Progress = silent
) -> Report:
    """Edit the model. Every replacement is built and validated before the first one goes in."""
    if options.opset is not None:
        opset.check_request(model, options.opset)
    options = options.for_model(model)
    found = with_hand_written(survey(model, read, options.assume_rank))
    unique = walk.namer(model)

    plans: list[Plan] = []
    edits: list[Edit] = []
    outcomes: dict[Site, Outcome] = {}
    for scope, group in itertools.groupby(found.sites, lambda site: site.scope):
        sites = list(group)
        plans.append(plan(scope, sites, options, progress))
        # Before IR version 4, an initializer had to be an input of its graph as well.
        initializers = not scope.path and model.ir_version > 3
        new, by_index = build(plans[-1], unique, initializers)
        edits += new
        for site in sites:
            outcome = by_index.get(site.index, Outcome("kept"))
            note = outcome.note or plans[-1].notes.get(site.index, "")
            outcomes[site] = replace(outcome, note=note)

    report = summary.rewritten(model, found, options, outcomes)  # raises if any is refused
    downgrades, notes = [], []
    if options.opset is not None:
        downgrades = opset.downgrades(found.inferred.scopes, edits, options.opset, unique)
    with opset.downgrading(model, options.opset, read):
        if edits or downgrades:
            if stale := refresh_declarations(found.inferred.scopes, edits):
                notes.append(f"corrected {stale} declared shapes that the inputs do not bear out")
            splice(model, found.inferred, edits + downgrades)
    if edits:
        _record(model, options, plans, found.replacements)
    return replace(report, nodes_after=summary.count(model), notes=(*report.notes, *notes))


def check(model: ModelProto, options: Options, read: Reader) -> Report:
    return summary.checked(model, with_hand_written(survey(model, read)), options)


def _record(model: ModelProto, options: Options, plans: list[Plan], earlier: Replacements) -> None:
    """The regions of an earlier rewrite stay on the list."""
    entries = {entry.key: entry for entry in model.metadata_props}
    regions = [record(each, region) for each in plans for region in each.regions]
    workarounds = options.target.profile.workarounds  # those that every region has had
    if earlier.nodes:
        workarounds &= earlier.workarounds
    facts = {
        "gsrewrite.version": __version__,
        "gsrewrite.target": options.target.name,
        "gsrewrite.workarounds": " ".join(sorted(workarounds)),
        "gsrewrite.regions": json.dumps(recorded_regions(model) + regions),
    }
    for key, value in facts.items():
        (entries.get(key) or model.metadata_props.add(key=key)).value = value
