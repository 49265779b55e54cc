"""python -m tests.conformance.vendors [BUILD]...

Four samplers on the compilers that are too slow for the whole suite, each beside the vendor's node.
"""

import sys
from dataclasses import dataclass
from functools import partial

import click
import numpy as np
from onnx import helper, numpy_helper

import gsrewrite
from tests.conformance import environments, table
from tests.conformance.adapters import rdk_x5, sophgo
from tests.conformance.fuzz.oracles import grid_sample
from tests.conformance.judge import HALF_TOLERANCE
from tests.conformance.trials import attempt_with
from tests.support import make_model

# name: (X, the grid's points, padding, align_corners)
SAMPLERS = {
    "text": ((1, 1, 32, 100), (32, 100), "border", 1),
    "decoder": ((8, 32, 20, 20), (100, 4), "zeros", 0),
    "warp": ((1, 3, 32, 48), (32, 48), "zeros", 0),
    "volume": ((1, 4, 8, 16, 16), (8, 16, 16), "zeros", 0),
}


@dataclass(frozen=True)
class Build:
    runtime: str  # also the target
    adapter: object
    tolerance: float = np.inf  # of the largest error; a quantized model's is only printed


BUILDS = {
    "sophgo-f16": Build("sophgo", sophgo.load, HALF_TOLERANCE),
    "sophgo-int8": Build("sophgo", partial(sophgo.load, precision="INT8")),
    "sophgo-cv181x-bf16": Build("sophgo", partial(sophgo.load, chip="cv181x", precision="BF16")),
    "rdk-x5-int8": Build("rdk-x5", rdk_x5.load),
    "rdk-x5-int16": Build("rdk-x5", partial(rdk_x5.load, precision="INT16")),
}


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(BUILDS)))
@click.option("--only", "samplers", multiple=True, type=click.Choice(list(SAMPLERS)))
@click.option("--target", help="[default: the vendor's]")
@click.option("--opset", type=int, help="Lower the opset, for a target that does not.")
def main(names, samplers, target, opset):
    """Print each sampler's error. A whole run of a build updates docs/conformance.md.

    Exits 1 if a rewritten model does not build, or is wrong in float16.
    """
    sys.exit(not run(names or BUILDS, samplers, target, opset))


def run(names, samplers=(), target=None, opset=None):
    failed = False
    for name in names:
        build, cells = BUILDS[name], []
        worker = environments.start(build.runtime, build.adapter)
        for sampler in samplers or SAMPLERS:
            model, feeds, expected = _case(*SAMPLERS[sampler])
            rewritten = gsrewrite.rewrite(model, target=target or build.runtime, opset=opset)
            results = [
                _result(attempt_with(worker, each, feeds), expected, build.tolerance)
                for each in (_vendors_own(model, feeds["x"].shape, build.runtime), rewritten)
            ]
            (before, why_before, _), (after, why_after, passed) = results
            click.echo(f"{name}, {sampler}: {before} ({why_before}) → {after} ({why_after})")
            cells.append(f"{before} → {after}")
            failed |= not passed
        worker.close()
        if not (samplers or target or opset):
            page = table.PAGE.read_text("utf-8")
            page = table.set_row(page, "vendors", ["Build", *SAMPLERS], BUILDS, name, cells)
            table.PAGE.write_text(page, "utf-8")
    return not failed


def _case(shape, points, padding, aligned):
    """White noise, which is the worst case, with values that are exact in float16."""
    rng = np.random.default_rng(0)
    shapes = {"x": shape, "grid": (shape[0], *points, len(points))}
    feeds = {k: np.float32(np.float16(rng.uniform(-1, 1, size))) for k, size in shapes.items()}
    expected = grid_sample(feeds["x"], feeds["grid"], "linear", padding, aligned)
    options = {"padding_mode": padding, "align_corners": aligned}
    node = helper.make_node("GridSample", list(feeds), ["y"], "sampler", **options)
    outputs = {"y": (np.float32, expected.shape)}
    return make_model([node], feeds, outputs, opset=16 if len(shape) == 4 else 20), feeds, expected


def _vendors_own(model, shape, runtime):
    """The node as the vendor's tools spell it. Neither knows opset 20's names of the modes."""
    own = type(model).FromString(model.SerializeToString())
    (node,) = own.graph.node
    node.attribute.append(helper.make_attribute("mode", "bilinear"))
    own.opset_import[0].version, own.ir_version = 16, 8
    if runtime == "rdk-x5":
        own.opset_import[0].version, own.ir_version, node.domain = 11, 6, "horizon"
        own.opset_import.append(helper.make_opsetid("horizon", 1))
        # The compiler wants at least one Conv, so one copies X.
        _, channels, *sizes = shape
        identity = np.eye(channels, dtype=np.float32).reshape(channels, channels, *[1] * len(sizes))
        own.graph.initializer.append(numpy_helper.from_array(identity, "identity"))
        node.input[0] = "copy"
        own.graph.node.insert(0, helper.make_node("Conv", ["x", "identity"], ["copy"], "copy"))
    return own


def _result(trial, expected, tolerance):
    """Return the table's cell, the details, and whether the model passes."""
    if trial.error:
        return "rejected", " ".join(str(trial.error).split()), False
    if trial.outputs[0].size != expected.size:
        return "**wrong**", f"its shape is {trial.outputs[0].shape}", False
    errors = trial.outputs[0].reshape(expected.shape) - expected
    cell = f"{np.linalg.norm(errors) / np.linalg.norm(expected):.2g}"
    details = f"at most {abs(errors).max():.2g}"
    if trial.on_cpu:
        cell += " on CPU"
        details += f"; {', '.join(trial.on_cpu)} on the CPU"
    passed = bool(abs(errors).max() <= tolerance)
    return cell if passed else f"**wrong**, {cell}", details, passed


if __name__ == "__main__":
    main()
