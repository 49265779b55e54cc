"""Hold new nodes to onnx's strict inference before they touch the model."""

from collections.abc import Sequence

import onnx
from onnx import NodeProto, helper, shape_inference

from gsrewrite.errors import RewriteError
from gsrewrite.model.inference.shapes import from_type, to_type
from gsrewrite.model.tensors import FLOAT32, Tensor


def validate(
    nodes: Sequence[NodeProto], inputs: Sequence[Tensor], outputs: Sequence[Tensor], opset: int
) -> dict[str, Tensor]:
    """Raise unless the nodes give these outputs. Return the tensors of fixed size, by name."""

    def declare(tensor: Tensor) -> onnx.ValueInfoProto:
        typed = Tensor(tensor.name, tensor.dtype or FLOAT32, tensor.shape)
        return helper.make_value_info(tensor.name, to_type(typed))

    graph = helper.make_graph(nodes, "new", list(map(declare, inputs)), list(map(declare, outputs)))
    newest = min(opset, onnx.defs.onnx_opset_version())
    imports = [helper.make_opsetid("", newest), helper.make_opsetid("com.microsoft", 1)]
    fragment = helper.make_model(graph, opset_imports=imports)
    try:
        graph = shape_inference.infer_shapes(fragment, check_type=True, strict_mode=True).graph
    except (shape_inference.InferenceError, onnx.checker.ValidationError, ValueError) as error:
        raise RewriteError(
            "the new nodes fail onnx's check, so a sampler's inputs are not what its contract "
            f"says; check the model with onnx.checker. {str(error).splitlines()[0][:300]}"
        ) from None
    infos = [*graph.input, *graph.value_info, *graph.output]
    found = (from_type(info.name, info.type, lambda _: None) for info in infos)
    return {
        x.name: x for x in found if x.shape is not None and all(isinstance(n, int) for n in x.shape)
    }
