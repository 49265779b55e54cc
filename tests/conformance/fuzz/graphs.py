"""Draw a whole graph from a seed, rewrite it, and judge it on a runtime."""

import random
import traceback
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tests.conformance import suite
from tests.conformance.fuzz import grids, nodes
from tests.conformance.fuzz.sketch import Sketch
from tests.conformance.judge import Case, Result, Run
from tests.conformance.samplers import flattened
from tests.support import make_model

RECIPES = (*grids.RECIPES, *grids.RECIPES, *nodes.RECIPES)
PLAIN = {"Add", "Sub", "Mul", "Div", "ReduceSum", "Constant", "Shape", "Gather", "Concat"}
PLAIN |= {"Reshape", "Transpose", "Unsqueeze", "Slice", "Split"}
OWN_NODES_FAIL = "fails without its samplers too"
KNOWN_LIMIT = "at a known limit"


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
        excused = self.result.verdict in ("refused", OWN_NODES_FAIL, KNOWN_LIMIT)
        return not self.result.passed and not excused

    def __str__(self):
        arguments = f"{self.runtime} --seeds {self.seed} --target {self.target}"
        return f"{arguments}: {self.result}\n    {self.summary}"


@dataclass(frozen=True)
class Graph:
    seed: int
    summary: str
    sketches: list  # one for each run
    outputs: list[str]

    def nodes(self):
        """Those that the outputs depend on."""
        needed, kept = set(self.outputs), []
        for node in reversed(self.sketches[0].nodes):
            if needed.intersection(node.output):
                needed.update(node.input)
                kept.insert(0, node)
        return kept

    def case(self):
        return self._case_of(self.nodes(), self.outputs)

    def without_samplers(self):
        """The other nodes alone, which a runtime may fail on whatever the rewrite does."""
        own = [node for node in self.nodes() if node.op_type in PLAIN]
        read = {name for node in own for name in node.input}
        own = [node for node in own if node.op_type != "Constant" or node.output[0] in read]
        ends = [name for n in own if n.op_type != "Shape" for name in n.output if name not in read]
        return self._case_of(own, ends) if ends else None

    def _case_of(self, body, outputs):
        g, read = self.sketches[0], {name for node in body for name in node.input}
        fed = read - {name for node in body for name in node.output}
        runs = []
        for sketch in self.sketches:
            feed = {name: array for name, array in sketch.feeds.items() if name in fed}
            for name, tensor in sketch.tensors.items():
                if name in fed:
                    feed[name] = np.nan_to_num(tensor.value).astype(tensor.dtype)
            runs.append(Run(feed, {y: np.asarray(sketch.tensors[y].value, float) for y in outputs}))
        shared = random.Random(self.seed).random() < 0.6

        def declare(name, dtype, arrays):
            """Axes of equal sizes share a name, or else each open axis has its own."""
            shape = []
            for axis, sizes in enumerate(zip(*(array.shape for array in arrays))):
                label = f"d{sizes[0]}_{sizes[-1]}" if shared else f"{name}_{axis}"
                shape.append(sizes[0] if len(set(sizes)) == 1 else label)
            return dtype, shape

        model = make_model(
            body,
            {x: declare(x, v.dtype, [r.feed[x] for r in runs]) for x, v in runs[0].feed.items()},
            {y: declare(y, g.tensors[y].dtype, [r.expected[y] for r in runs]) for y in outputs},
            opset=g.opset,
            constants={name: array for name, array in g.constants.items() if name in read},
        )
        tolerance = max(sketch.tolerance for sketch in self.sketches)
        return Case(model, runs, tolerance=tolerance, half_tolerance=6e-2)


def draw(seed, runtime):
    """Return the whole graph, and then each of its parts alone."""
    g, parts = _sketch(seed, 0, runtime)
    sketches = [g, _sketch(seed, 1, runtime)[0]] if g.dynamic else [g]
    heading = f"opset {g.opset}, {'dynamic' if g.dynamic else 'static'}"

    def graph(selection):
        summary = "; ".join([heading, *(words for words, _ in selection)])
        return Graph(seed, summary, sketches, [y.name for _, ends in selection for y in ends])

    return [graph(parts), *(graph([part]) for part in parts if len(parts) > 1)]


def _sketch(seed, run, runtime):
    g, parts = Sketch(seed, run, runtime), []
    for _ in range(g.choose(1, 1, 2, 3)):
        recipe, g.words = g.choose(*RECIPES), []
        outputs = recipe(g)
        parts.append((f"{recipe.__name__}: {', '.join(g.words[:3])}", outputs))
    return g, parts


def findings(bench, seeds, targets=(), only="", keep_native=False):
    """Judge each seed's graph for each target. A failure is narrowed to a part that fails alone."""
    for seed in seeds:
        whole, *parts = draw(seed, bench.runtime)
        if only not in whole.summary:
            continue
        for target in targets or suite.targets_of(bench.runtime):
            judged = partial(_judged, bench, target, keep_native)
            finding = judged(whole)
            if finding.failed or finding.result.verdict in (OWN_NODES_FAIL, KNOWN_LIMIT):
                finding = next((each for each in map(judged, parts) if each.failed), finding)
            yield finding


def _judged(bench, target, keep_native, graph):
    case = flattened(graph.case(), bench.runtime.most_axes)
    finding = partial(Finding, bench.name, graph.seed, target, graph.summary, case)
    try:
        result = suite.rewrite_and_judge(bench, case, target, keep_native)
    except Exception as error:  # a fault of gsrewrite's, which must not end a long run
        frame = traceback.extract_tb(error.__traceback__)[-1]
        return finding(Result("crashed", f"{error!r} at {frame.filename}:{frame.lineno}"))
    if result.verdict == "on CPU":  # the suite checks placement, on sizes that suit the device
        return finding(replace(result, verdict="on CPU, allowed"))
    if result.verdict == "rejected" and _is_known_limit(bench, target, graph, result.detail):
        return finding(replace(result, verdict=KNOWN_LIMIT))
    if result.verdict in ("rejected", "crashed") and (control := graph.without_samplers()):
        alone = bench.judge(flattened(control, bench.runtime.most_axes))
        if alone.verdict == result.verdict:
            return finding(replace(result, verdict=OWN_NODES_FAIL))
    return finding(result)


def _is_known_limit(bench, target, graph, error):
    """The rejections that docs/conformance.md lists."""
    adapter, g = bench.runtime.adapter, graph.sketches[0]
    if adapter == "openvino":
        return g.dynamic and "cubic" in graph.summary and "not enough registers" in error
    if adapter == "tflite" and g.dynamic and "reshape" in error.lower():
        return "affine" in graph.summary or "warp" in graph.summary
    if target != "generic":
        return False
    tensorrt = adapter.startswith("tensorrt")
    if "gsrewrite/Loop" in error or "ONNX_LOOP" in error:
        return tensorrt or adapter in ("opencv", "tract", "tflite")
    if adapter == "tract":
        return g.dynamic and g.opset < 14 and "shape input is variable" in error
    has_bytes = any(array.dtype == np.uint8 for array in g.feeds.values())
    return tensorrt and g.dynamic and has_bytes and "In checkType" in error
