"""Time one region's candidates alone, on the tensors that it really gets."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
from onnx import ValueInfoProto, helper, numpy_helper

from gsrewrite.emit.export import Output, export
from gsrewrite.errors import Refusal
from gsrewrite.files.read import Source
from gsrewrite.model import walk
from gsrewrite.model.tensors import Feeds
from gsrewrite.passes.choose import tilings
from gsrewrite.passes.options import ORIGINAL, Choice
from gsrewrite.passes.plan import Region
from gsrewrite.report import Trial
from gsrewrite.runtimes.runner import Runner, Values
from gsrewrite.sampling.forms.gather import Gather
from gsrewrite.sampling.forms.window import Window
from gsrewrite.tuning.race import Candidate, race, winner
from gsrewrite.verification.extract import declare, declare_as, tensor_in
from gsrewrite.verification.regions import Reference, holds_sizes

_SECONDS = 0.1  # for each candidate


def tune_region(
    runner: Runner, region: Region, reference: Reference, feeds: Feeds, choices: Sequence[Choice]
) -> tuple[Choice | None, list[Trial]]:
    """Time the choices, and then the tilings of the fastest form that has any."""
    sampling, judged = region.job.sampling(), list[tuple[np.ndarray, str]]()
    longest = max((size for x in feeds.values() for size in x.shape[2:]), default=1)
    if sampling is not None:
        sizes = [size for level in sampling.levels for size in level.sizes]
        longest = max(size if isinstance(size, int) else longest for size in sizes)

    def fault(outputs: Values) -> str:
        """Many forms give the very same numbers, and the reference is slow."""
        actual = outputs[region.output]
        for earlier, verdict in judged:
            if np.array_equal(actual, earlier):
                return verdict
        found = reference.judge(feeds, actual, longest)
        judged.append((actual, found.fault if found.differs else ""))
        return judged[-1][1]

    def timed(choices: Sequence[Choice]) -> dict[Choice, Trial]:
        legal = {}
        for choice in choices:
            with suppress(Refusal):
                legal[choice] = _candidate(region, reference, feeds, choice)
        return dict(zip(legal, race(runner, list(legal.values()), feeds, _SECONDS, fault)))

    trials = timed(choices)
    tileable = (form for form in trials if isinstance(form, Gather | Window))
    times = {form: trials[form].milliseconds or 0 for form in tileable if not trials[form].reason}
    if sampling is not None and times:
        fastest = min(times, key=times.__getitem__)
        if tiled := [form for form in tilings(sampling, fastest) if form not in trials]:
            kept = [choice for choice, x in trials.items() if x.chosen or choice == fastest]
            trials |= timed([*kept, *tiled])
    best = winner(list(trials.values()))
    return None if best is None else list(trials)[best], list(trials.values())


def _candidate(region: Region, reference: Reference, feeds: Feeds, choice: Choice) -> Candidate:
    """The region as a model. Raises Refusal if the form is not legal."""
    job, scope = region.job, reference.region.scope
    output = declare(replace(job.description.result, name=region.output))
    if choice == ORIGINAL:
        source = reference.model.source.copy()
        source.model.graph.output[0].CopyFrom(output)
        return Candidate(ORIGINAL, 0, source)

    result = Output(job.build(choice).result, region.output, "tuned")
    unique = walk.namer(reference.model.source.model)
    (new,) = export([result], job.target.profile, job.opset, unique, initializers=True)
    inputs: list[ValueInfoProto] = []
    stored = list(new.initializers)
    for name in new.inputs:
        constant = tensor_in(scope, name).stored()
        array = feeds.get(name) if constant is None else constant
        if array is None:
            raise Refusal(f"it also reads '{name}'")
        if constant is None and not holds_sizes(array):
            inputs.append(declare_as(scope, name, array))
        else:
            stored.append(numpy_helper.from_array(np.asarray(array), name))
    graph = helper.make_graph(new.nodes, "candidate", inputs, [output], stored)
    domains = sorted({node.domain for node in new.nodes} - {""})
    opsets = [helper.make_opsetid("", job.opset), *(helper.make_opsetid(x, 1) for x in domains)]
    ir_version = reference.model.source.model.ir_version
    model = helper.make_model(graph, opset_imports=opsets, ir_version=ir_version)
    return Candidate(_title(choice), len(new.nodes), Source(model))


def _title(form: Choice) -> str:
    """With the details that the report of a rewrite leaves out."""
    if not isinstance(form, Gather):
        return str(form)
    details = {
        "channels last": form.weigh == "rows",
        "by corner": form.by_corner,
        "by image": form.by_image,
    }
    return ", ".join([str(form), *(words for words, applies in details.items() if applies)])
