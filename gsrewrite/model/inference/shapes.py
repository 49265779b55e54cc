"""The types and shapes of one standard node's outputs.

onnx gives the types and ranks. Its sizes are trusted only for the operators listed here: for the
rest it is sometimes wrong, or runtimes differ. A size that no rule of ours gives there is unknown.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import replace

import onnx
from onnx import NodeProto, TypeProto, helper, numpy_helper, shape_inference

from gsrewrite import limits
from gsrewrite.model.inference import sizes, spatial
from gsrewrite.model.inference.folding import fold
from gsrewrite.model.nodes import Node
from gsrewrite.model.tensors import UNKNOWN, Dim, Symbolic, Tensor, unknown_size

# These copy, count or drop their inputs' sizes, and leave nothing to interpret.
_CERTAIN = """
Abs Acos Acosh ArgMax ArgMin Asin Asinh Atan Atanh Attention BatchNormalization Bernoulli BitCast
BitwiseNot Cast CastLike Ceil Celu CenterCropPad Clip Col2Im Compress ConcatFromSequence Cos Cosh
CumProd CumSum DFT DepthToSpace Det Dropout DynamicQuantizeLinear Elu Erf Exp Expm1 EyeLike Floor
GRU Gather GatherElements GatherND Gelu Gemm GlobalAveragePool GlobalLpPool GlobalMaxPool
GroupNormalization HardSigmoid HardSwish Hardmax Identity InstanceNormalization IsInf IsNaN LRN LSTM
LayerNormalization LeakyRelu Log Log1p LogSoftmax LpNormalization MatMul MatMulInteger MaxRoiPool
MeanVarianceNormalization Mish Multinomial Neg NonMaxSuppression NonZero Not OneHot
OptionalGetElement Pad QLinearMatMul QuantizeLinear RMSNormalization RNN RandomNormal
RandomNormalLike RandomUniform RandomUniformLike Reciprocal ReduceL1 ReduceL2 ReduceLogSum
ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Relu
ReverseSequence RoiAlign RotaryEmbedding Round Scatter ScatterElements ScatterND Selu SequenceAt
Shape Shrink Sigmoid Sign Sin Sinh Softmax Softplus Softsign SpaceToDepth Sqrt Squeeze Swish Tan
Tanh TensorScatter ThresholdedRelu TopK Transpose Trilu Unique Unsqueeze
"""
TRUSTED = frozenset(_CERTAIN.split())
_RULES = sizes.RULES | spatial.RULES
_TOO_LITTLE_KNOWN = (
    ArithmeticError,
    AssertionError,
    AttributeError,
    LookupError,
    TypeError,
    ValueError,
)

# onnx cannot infer these by themselves, but each behaves as a node that it can.
_INFERRED_AS = {
    "GreaterOrEqual": "Greater",
    "LessOrEqual": "Less",
    "GroupNormalization": "Identity",
    "MeanVarianceNormalization": "Identity",
}
_SHAPE_INPUTS = {"Col2Im": 1, "ConstantOfShape": 0, "Expand": 1, "Reshape": 1}
_KEEP_VALUES = {"Cast", "Gather", "Identity", "Reshape", "Slice", "Split", "Transpose", "Unsqueeze"}


def infer_outputs(node: Node) -> list[Tensor]:
    results = _ask_onnx(node)
    first = node.input(0)
    if node.op_type == "Einsum" and first:  # onnx refuses ellipses of different lengths
        results = [replace(result, dtype=first.dtype) for result in results]
    for position, result in enumerate(results):
        if _rank_is_open(node, result):
            result = replace(result, shape=None)
        if node.op_type not in TRUSTED:
            result = _resized(result, _own_sizes(node, position))
        if (content := fold(node, result, position)) is not None:
            result = replace(result, content=content)
        if first is not None and node.op_type in _KEEP_VALUES:
            result = replace(result, quantization_scale=first.quantization_scale)
        results[position] = result
    return results


def from_type(name: str, kind: TypeProto, named: Callable[[str], Dim | None]) -> Tensor:
    if not kind.HasField("tensor_type"):
        return Tensor(name, container=kind if kind.WhichOneof("value") else None)
    if not kind.tensor_type.HasField("shape") or len(kind.tensor_type.shape.dim) > limits.RANK:
        return Tensor(name, kind.tensor_type.elem_type)
    found = [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else named(dim.dim_param)
        for dim in kind.tensor_type.shape.dim
    ]
    return Tensor(name, kind.tensor_type.elem_type, _shape(found))


def to_type(tensor: Tensor) -> TypeProto:
    if tensor.container is not None:
        return tensor.container
    shape = tensor.shape and [size if isinstance(size, int) else str(size) for size in tensor.shape]
    return helper.make_tensor_type_proto(tensor.dtype, shape)  # type: ignore[arg-type]


@functools.cache
def find_schema(op: str, opset: int) -> onnx.defs.OpSchema | None:
    try:
        return onnx.defs.get_schema(op, min(opset, onnx.defs.onnx_opset_version()))
    except (onnx.defs.SchemaError, TypeError):
        return None


def _ask_onnx(node: Node) -> list[Tensor]:
    unknown = [Tensor(output.name) for output in node.outputs]
    op_type = _INFERRED_AS.get(node.op_type, node.op_type)
    proto = NodeProto(op_type=op_type, output=[t.name for t in unknown])
    inputs = node.inputs[:1] if proto.op_type == "Identity" else node.inputs
    proto.input.extend(tensor.name if tensor else "" for tensor in inputs)
    proto.attribute.extend(node.attributes.values() if proto.op_type == node.op_type else [])
    present = [tensor for tensor in inputs if tensor is not None]
    typed = all(tensor.dtype != UNKNOWN or tensor.container for tensor in present)
    if (schema := find_schema(proto.op_type, node.opset)) is None or not typed:
        dtype = node.attribute("to") if node.op_type == "Cast" else onnx.TensorProto.INT64
        if node.op_type in ("Cast", "Shape") and isinstance(dtype, int) and present:
            shape = present[0].shape if node.op_type == "Cast" else (unknown_size(),)
            return [replace(tensor, dtype=dtype, shape=shape) for tensor in unknown]
        return unknown
    vector = node.input(_SHAPE_INPUTS[node.op_type]) if node.op_type in _SHAPE_INPUTS else None
    if vector and vector.shape and (vector.static(0) or 0) > limits.RANK:
        return unknown  # onnx would list that many axes
    constants = {t.name: t.constant for t in present if t.constant is not None}
    try:
        types = shape_inference.infer_node_outputs(
            schema,
            proto,
            # onnx 1.16 also looks up the empty name of an omitted input.
            {"": TypeProto()} | {tensor.name: to_type(tensor) for tensor in present},
            {name: numpy_helper.from_array(x) for name, x in constants.items()},
            opset_imports=[helper.make_opsetid("", node.opset)],
        )
    except Exception:  # of many kinds; an invalid node is left for the runtime to refuse
        return unknown
    symbols = {str(s): s for t in present for s in t.shape or () if isinstance(s, Symbolic)}
    return [from_type(t.name, types.get(t.name, TypeProto()), symbols.get) for t in unknown]


def _rank_is_open(node: Node, result: Tensor) -> bool:
    """Older releases of onnx answer with a scalar when they cannot tell which axes are meant."""
    if not node.op_type.startswith(("Squeeze", "Unsqueeze", "Reduce")):
        return False
    axes, x = node.numbers("axes", 1), node.input(0) or Tensor("")
    if axes == []:  # ONNX Runtime then squeezes every axis that it can, and onnx none
        return node.op_type == "Squeeze"
    dynamic = x.shape is None or any(isinstance(size, Symbolic) for size in x.shape)
    unknown = node.input(1) is not None or (node.op_type == "Squeeze" and dynamic)
    return axes is None and unknown and result.shape == ()


def _own_sizes(node: Node, position: int) -> sizes.Sizes | None:
    if (first := node.input(0)) is None:
        return None
    try:
        if node.op_type == "Split":
            return sizes.split(node, first, position)
        return _RULES[node.op_type](node, first) if node.op_type in _RULES else None
    except _TOO_LITTLE_KNOWN:
        return None


def _resized(guess: Tensor, found: sizes.Sizes | None) -> Tensor:
    """Put our sizes in the place of onnx's. Without any, only its rank is left."""
    if found is None and guess.shape is None:
        return guess
    shape = _shape([None] * len(guess.dims) if found is None else found)
    pairs = zip(guess.shape or (), shape or ())
    unreliable = any(isinstance(a, int) and isinstance(b, Symbolic) for a, b in pairs)
    return replace(guess, shape=shape, onnx_shape_unreliable=unreliable)


def _shape(found: sizes.Sizes) -> tuple[Dim, ...] | None:
    """Give a name of its own to each size that is unknown, or that no tensor can have."""

    def possible(size: object) -> bool:
        return isinstance(size, Symbolic) or (isinstance(size, int) and 0 <= size < 2**63)

    named = (size if size is not None and possible(size) else unknown_size() for size in found)
    return tuple(named) if len(found) <= limits.RANK else None


def quantized(node: Node) -> Tensor:
    """The output of ONNX Runtime's own QuantizeLinear."""
    x, zero = node.input(0) or Tensor(""), node.input(2)
    return Tensor(node.outputs[0].name, zero.dtype if zero else onnx.TensorProto.UINT8, x.shape)


def dequantized(node: Node) -> Tensor:
    """The output of a DequantizeLinear, from any domain."""
    x, scale = node.input(0) or Tensor(""), node.input(1) or Tensor("")
    step = math.nan if scale.constant is None else float(abs(scale.constant).max(initial=0))
    dtype = node.attribute("output_dtype")
    dtype = dtype if dtype and isinstance(dtype, int) else scale.dtype
    return Tensor(node.outputs[0].name, dtype, x.shape, quantization_scale=step)
