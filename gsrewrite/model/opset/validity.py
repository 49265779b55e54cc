"""The last net: a model that passed onnx's checker passes it at the lower opset too."""

import copy
import math
from collections.abc import Iterator

import onnx
from onnx import GraphProto, ModelProto, TensorProto, numpy_helper

from gsrewrite.errors import RewriteError
from gsrewrite.limits import FOLDED_ENTRIES
from gsrewrite.model import walk
from gsrewrite.model.inference import Reader

_NOWHERE = "#weights"  # the checker looks for no file whose name starts so


def outline(model: ModelProto, read: Reader) -> ModelProto:
    """A copy to check: every node has a name, and only small tensors have their values."""
    light = copy.deepcopy(model)
    for node in walk.nodes(light):
        node.name = walk.label(node)
    for tensor in _stored(light):
        external = tensor.data_location == TensorProto.EXTERNAL
        small = math.prod(tensor.dims) <= FOLDED_ENTRIES
        if small and external and (content := read(tensor)) is not None:
            tensor.CopyFrom(numpy_helper.from_array(content, tensor.name))
        elif external or not small:
            empty = TensorProto(name=tensor.name, data_type=tensor.data_type, dims=tensor.dims)
            empty.data_location = TensorProto.EXTERNAL
            empty.external_data.add(key="location", value=_NOWHERE)
            tensor.CopyFrom(empty)
    return copy.deepcopy(light)  # protobuf frees the weights only with the whole message


def require_as_valid(before: ModelProto, after: ModelProto, opset: int) -> None:
    """Both are outlines."""
    for full in (False, True):
        if fault := _fault(after, full):
            if _fault(before, full):
                return
            raise RewriteError(
                f"at opset {opset} the model fails onnx's checker; choose a higher --opset, or "
                f"export at a lower one with gsrewrite.pytorch.export:\n  {fault[:600]}"
            )


def _fault(model: ModelProto, full: bool) -> str:
    try:
        onnx.checker.check_model(model, full_check=full)
    except Exception as error:  # of many kinds
        return " ".join(str(error).split()) or type(error).__name__
    return ""


def _stored(model: ModelProto) -> Iterator[TensorProto]:
    for body in walk.bodies(model):
        yield from body.initializer if isinstance(body, GraphProto) else ()
        yield from (a.t for node in body.node for a in node.attribute if a.HasField("t"))
