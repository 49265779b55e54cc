"""Hold new nodes to onnx's strict inference before they touch the model."""

from collections.abc import Sequence

import onnx
from onnx import NodeProto, TensorProto, helper, shape_inference

from gsrewrite.errors import RewriteError
from gsrewrite.model.inference.shapes import to_type
from gsrewrite.model.tensors import FLOAT32, Tensor


def validate(
    nodes: Sequence[NodeProto],
    initializers: Sequence[TensorProto],
    inputs: Sequence[Tensor],
    outputs: Sequence[Tensor],
    opset: int,
) -> None:
    """Raise unless the nodes give these outputs."""

    def declare(tensor: Tensor) -> onnx.ValueInfoProto:
        typed = Tensor(tensor.name, tensor.dtype or FLOAT32, tensor.shape)
        return helper.make_value_info(tensor.name, to_type(typed))

    written = {tensor.name for tensor in outputs}
    sources = {tensor.name: declare(tensor) for tensor in inputs if tensor.name not in written}
    results = list(map(declare, outputs))
    graph = helper.make_graph(nodes, "new", list(sources.values()), results, initializers)
    newest = min(opset, onnx.defs.onnx_opset_version())
    imports = [helper.make_opsetid("", newest), helper.make_opsetid("com.microsoft", 1)]
    fragment = helper.make_model(graph, opset_imports=imports)
    try:
        shape_inference.infer_shapes(fragment, check_type=True, strict_mode=True)
    except (shape_inference.InferenceError, onnx.checker.ValidationError, ValueError) as error:
        raise RewriteError(
            "the new nodes fail onnx's check, so a sampler's inputs are not what its contract "
            f"says; check the model with onnx.checker. {str(error).splitlines()[0][:300]}"
        ) from None
