"""Damage the fixtures at random: each case ends in a valid model or in one of our errors."""

import json
import os
import random

import onnx
import pytest
from onnx import helper

import gsrewrite
from tests.support import all_nodes, op_types
from tests.support.files import weighted
from tests.support.paths import EXPORTS
from tests.support.scopes import nested_loops
from tests.support.targets import TWO_TARGETS

ROUNDS = int(os.environ.get("GSREWRITE_MUTATIONS", 12))  # for each model and kind of damage
MODELS = {
    **{path.stem: path.read_bytes() for path in EXPORTS},
    "functions": weighted().SerializeToString(),
    "loops": nested_loops(2).SerializeToString(),
}
NUMBERS = (0, 1, -1, 2, 3, 5, -7, 2**31, 2**63 - 1, -(2**63))
VALUES = (*NUMBERS, 0.5, float("nan"), "", "cubic", "border", b"\xff", [0], [-1, 9], [1.5], ["a"])
ATTRIBUTES = ("mode", "padding_mode", "align_corners", "axis", "axes", "perm", "to", "value")


def damage_bytes(data, rng):
    """Most of a file is weights, so aim at the text and the structure around it."""
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        places = (rng.randrange(len(data)) for _ in range(20))
        at = max(places, key=lambda i: data[max(i - 6, 0) : i + 6].isascii())
        data[at] = rng.choice([data[at] ^ 1 << rng.randrange(8), rng.randrange(256), 0xFF])
    return bytes(data)


def damage_fields(data, rng):
    model = onnx.ModelProto.FromString(data)
    nodes, graph = all_nodes(model), model.graph
    samplers = [node for node in nodes if node.op_type == "GridSample"]
    for _ in range(rng.randint(1, 2)):
        node, other = rng.choice(rng.choice([nodes, samplers])), rng.choice(nodes)
        declared = rng.choice([*graph.input, *graph.output, *graph.value_info]).type.tensor_type
        stored = rng.choice(
            [*graph.initializer, *(a.t for a in other.attribute), onnx.TensorProto()]
        )
        match rng.randrange(9):
            case 0 | 1:
                old = rng.choice([*node.attribute, None]) or node.attribute.add()
                old.CopyFrom(
                    helper.make_attribute(old.name or rng.choice(ATTRIBUTES), rng.choice(VALUES))
                )
            case 2:
                node.ClearField(rng.choice(["attribute", "input", "output"]))
            case 3:
                at = rng.randrange(len(node.input) + 1)
                node.input[at : at + 1] = [rng.choice([*other.output, *other.input, ""])]
            case 4:
                node.op_type = other.op_type
            case 5:
                rng.choice([*declared.shape.dim, declared.shape.dim.add()]).dim_value = rng.choice(
                    NUMBERS
                )
            case 6:
                declared.elem_type = stored.data_type = rng.randrange(30)
            case 7:
                stored.dims[:1] = [rng.choice(NUMBERS)]
            case 8:
                rng.choice(model.opset_import).version = rng.choice([*NUMBERS, *range(9, 30)])
    return model.SerializeToString()


def is_valid(path):
    try:
        onnx.checker.check_model(path, full_check=True)
    except Exception:  # of many kinds
        return False
    return True


def try_damaged(name, damage, folder):
    """Return how many cases were rewritten. The last one stays in the folder."""
    source, destination, rewritten = folder / "in.onnx", folder / "out.onnx", 0
    for seed in range(ROUNDS):
        rng = random.Random(f"{name} {seed}")
        source.write_bytes(damage(MODELS[name], rng))
        destination.unlink(missing_ok=True)
        try:
            target = rng.choice(TWO_TARGETS)
            json.dumps(gsrewrite.rewrite_file(source, destination, target=target).to_dict())
        except gsrewrite.GsrewriteError:
            assert not destination.exists(), (name, seed)
            continue
        assert "GridSample" not in op_types(onnx.load(destination, load_external_data=False)), (
            name,
            seed,
        )
        assert is_valid(destination) or not is_valid(source), (name, seed)
        rewritten += 1
    return rewritten


@pytest.mark.parametrize("damage", [damage_bytes, damage_fields])
def test_damaged_models(capped, damage, tmp_path):
    counts = [capped(try_damaged, name, damage, tmp_path) for name in MODELS]
    assert sum(counts) > len(MODELS)  # not everything is refused
