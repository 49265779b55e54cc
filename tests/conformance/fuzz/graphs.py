"""Draw a whole graph from a seed, rewrite it, and judge it on a runtime."""

import random
import traceback
from dataclasses import dataclass, replace
from functools import partial
from itertools import starmap

import numpy as np

from tests.conformance import suite
from tests.conformance.fuzz import grids, nodes
from tests.conformance.fuzz.sketch import Sketch
from tests.conformance.judge import Case, Result, Run
from tests.conformance.samplers import flattened
from tests.support import make_model

RECIPES = (*grids.RECIPES, *grids.RECIPES, *nodes.RECIPES)


@dataclass(frozen=True)
class Finding:
    runtime: str
    seed: int
    target: str
    summary: str  # of what was drawn
    case: Case
    result: Result

    @property
    def failed(self):
        return not self.result.passed and self.result.verdict != "refused"

    def __str__(self):
        arguments = f"{self.runtime} --seeds {self.seed} --target {self.target}"
        return f"{arguments}: {self.result}\n    {self.summary}"


def draw(seed, runtime):
    """Return (summary, case) for the whole graph, and then for each of its parts alone."""
    drawn = [_sketch(seed, 0, runtime)]
    if drawn[0][0].dynamic:
        drawn.append(_sketch(seed, 1, runtime))
    count = len(drawn[0][1])
    selections = [range(count), *([part] for part in range(count) if count > 1)]
    return [_case(seed, drawn, selection) for selection in selections]


def _sketch(seed, run, runtime):
    g, parts = Sketch(seed, run, runtime), []
    for _ in range(g.choose(1, 1, 2, 3)):
        recipe, g.words = g.choose(*RECIPES), []
        outputs = recipe(g)
        parts.append((f"{recipe.__name__}: {', '.join(g.words[:3])}", outputs))
    return g, parts


def _case(seed, drawn, selection):
    g, parts = drawn[0]
    results = [[tensor for k in selection for tensor in own[k][1]] for _, own in drawn]
    needed, kept = {tensor.name for tensor in results[0]}, []
    for node in reversed(g.nodes):
        if needed.intersection(node.output):
            needed.update(node.input)
            kept.insert(0, node)
    runs = [
        Run(
            {name: array for name, array in sketch.feeds.items() if name in needed},
            {tensor.name: np.asarray(tensor.value, np.float64) for tensor in outputs},
        )
        for (sketch, _), outputs in zip(drawn, results)
    ]
    shared = random.Random(seed).random() < 0.6

    def declare(name, dtype, arrays):
        """Axes of equal sizes share a name, or else each open axis has its own."""
        shape = []
        for axis, sizes in enumerate(zip(*(array.shape for array in arrays))):
            label = f"d{sizes[0]}_{sizes[-1]}" if shared else f"{name}_{axis}"
            shape.append(sizes[0] if len(set(sizes)) == 1 else label)
        return dtype, shape

    inputs = {k: declare(k, v.dtype, [r.feed[k] for r in runs]) for k, v in runs[0].feed.items()}
    outputs = {
        y.name: declare(y.name, y.dtype, [r.expected[y.name] for r in runs]) for y in results[0]
    }
    constants = {name: array for name, array in g.constants.items() if name in needed}
    model = make_model(kept, inputs, outputs, opset=g.opset, constants=constants)
    tolerance = max(sketch.tolerance for sketch, _ in drawn)
    case = Case(model, runs, tolerance=tolerance, half_tolerance=6e-2)
    words = [f"opset {g.opset}", "dynamic" if g.dynamic else "static"]
    return "; ".join(words + [parts[k][0] for k in selection]), case


def findings(bench, seeds, targets=(), only="", keep_native=False):
    """Judge each seed's graph for each target. A failure is narrowed to a part that fails alone."""
    for seed in seeds:
        whole, *parts = draw(seed, bench.runtime)
        if only not in whole[0]:
            continue
        for target in targets or suite.targets_of(bench.runtime):
            judged = partial(_judged, bench, seed, target, keep_native)
            finding = judged(*whole)
            if finding.failed:
                finding = next((f for f in starmap(judged, parts) if f.failed), finding)
            yield finding


def _judged(bench, seed, target, keep_native, summary, case):
    case = flattened(case, bench.runtime.most_axes)
    try:
        result = suite.rewrite_and_judge(bench, case, target, keep_native)
    except Exception as error:  # a fault of gsrewrite's, which must not end a long run
        frame = traceback.extract_tb(error.__traceback__)[-1]
        result = Result("crashed", f"{error!r} at {frame.filename}:{frame.lineno}")
    if result.verdict == "on CPU":  # the suite checks placement, on sizes that suit the device
        result = replace(result, verdict="on CPU, allowed")
    return Finding(bench.name, seed, target, summary, case, result)
