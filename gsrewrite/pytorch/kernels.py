"""The autograd Functions that are written as a custom node, by class name and signature."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

import torch
from onnx import TensorProto, helper, numpy_helper

from gsrewrite.api import rewrite
from gsrewrite.errors import Refusal
from gsrewrite.files.read import Source
from gsrewrite.pytorch.context import to_numpy
from gsrewrite.verification.context import default_runner

Arguments = Mapping[str, Any]  # of `apply`, by name


@dataclass(frozen=True)
class KernelNode:
    """A kernel's call as a custom node. The result has the type of the first input."""

    op: str
    inputs: tuple[Any, ...]
    attributes: dict[str, Any]
    sizes: Callable[..., Sequence[Any]]  # the result's, from each input's; None if unknown
    # If offsets and mask logits are one tensor: the first logit's channel, from the weight's sizes.
    split: Callable[[Sequence[Any]], Any] | None = None

    def tensors(self) -> tuple[Any, ...]:
        if self.split is None:
            return self.inputs
        x, both, _, weight, *bias = self.inputs
        split = self.split(weight.shape)
        return x, both[:, :split], both[:, split:].sigmoid(), weight, *bias

    def run(self) -> torch.Tensor:
        """What the node's replacement computes. Raises RewriteError if the inputs do not fit it."""
        names = [f"x{index}" for index in range(len(self.inputs))]
        domain, operator = self.op.split("::")
        node = helper.make_node(operator, names, ["y"], domain=domain, **self.attributes)
        rank = len(self.sizes(*(x.shape for x in self.inputs)))
        result = helper.make_tensor_value_info("y", TensorProto.FLOAT, [None] * rank)
        graph = helper.make_graph([node], operator, [], [result])
        feeds = {}
        for name, x in zip(names, self.tensors()):
            if x.is_floating_point():
                feeds[name] = to_numpy(x.float())
                graph.input.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, x.shape))
            else:  # as a constant, a size is checked against the other inputs
                graph.initializer.append(numpy_helper.from_array(to_numpy(x), name))
        opsets = [helper.make_opsetid("", 17), helper.make_opsetid(domain, 1)]
        model = rewrite(helper.make_model(graph, opset_imports=opsets, ir_version=8))
        outputs = default_runner().run(Source(model), feeds)
        return torch.tensor(outputs["y"]).to(self.inputs[0])


def _tensors(args: Arguments, **ranks: int) -> tuple[Any, ...]:
    for name, rank in ranks.items():
        fits = isinstance(args[name], torch.Tensor) and args[name].ndim == rank
        if not fits and not isinstance(args[name], torch.Value):  # as a `symbolic` gets them
            raise Refusal(f"its {name} is not a tensor with {rank} axes")
    return tuple(args[name] for name in ranks)


def _int(name: str, value: Any) -> int:
    if not isinstance(value, Integral):
        raise Refusal(f"its {name} is not a Python int")
    return int(value)


def _pair(name: str, value: Any) -> list[int]:
    both = value if isinstance(value, list | tuple) and len(value) == 2 else (value, value)
    return [_int(name, each) for each in both]


def _correlation(args: Arguments) -> KernelNode:
    radius = _int("radius", args["radius"])
    return KernelNode(
        "gsrewrite::CorrSampler",
        _tensors(args, volume=4, coords=4),
        {"radius": radius},
        lambda volume, _: (volume[0], 2 * radius + 1, volume[1], volume[2]),
    )


def _attention(args: Arguments) -> KernelNode:
    def sizes(value: Any, _shapes: Any, _starts: Any, locations: Any, _weights: Any) -> Any:
        heads, depth = value[2], value[3]
        return value[0], locations[1], None if heads is None or depth is None else heads * depth

    inputs = _tensors(args, value=4, spatial_shapes=2, level_start_index=1)
    inputs += _tensors(args, sampling_locations=6, attention_weights=5)
    return KernelNode("mmdeploy::MMCVMultiScaleDeformableAttention", inputs, {}, sizes)


def _geometry(args: Arguments) -> dict[str, Any]:
    pairs = {name: _pair(name, args[name]) for name in ("stride", "padding", "dilation")}
    return pairs | {name: _int(name, args.get(name, 1)) for name in ("groups", "deform_groups")}


def deform_conv(args: Arguments) -> KernelNode:
    if args.get("bias", False) is not False:
        raise Refusal("its bias is not False")
    return KernelNode(
        "mmcv::MMCVDeformConv2d",
        _tensors(args, input=4, offset=4, weight=4),
        _geometry(args),
        lambda x, offset, weight: (x[0], weight[0], offset[2], offset[3]),
    )


def modulated_deform_conv(args: Arguments) -> KernelNode:
    bias = () if args["bias"] is None else _tensors(args, bias=1)
    return KernelNode(
        "mmcv::MMCVModulatedDeformConv2d",
        _tensors(args, input=4, offset=4, mask=4, weight=4) + bias,
        _geometry(args),
        lambda x, offset, _mask, weight, *_: (x[0], weight[0], offset[2], offset[3]),
    )


def _joint_deform_conv(args: Arguments) -> KernelNode:
    """Two thirds of the channels are offsets, and the rest the logits of the mask."""
    (both,) = _tensors(args, offset_mask=4)
    node = modulated_deform_conv({**args, "offset": both, "mask": both})
    groups = node.attributes["deform_groups"]
    return replace(node, split=lambda weight: 2 * groups * weight[2] * weight[3])


def _dcnv3(args: Arguments) -> KernelNode:
    if not isinstance(scale := args["offset_scale"], Real):
        raise Refusal("its offset_scale is not a Python number")
    names = [*_DCNV3_INTS.split(), "im2col_step", "remove_center"]
    ints = {name: _int(name, args.get(name, 0)) for name in names}
    return KernelNode(
        "mmdeploy::TRTDCNv3",
        _tensors(args, input=4, offset=4, mask=4),
        {**ints, "offset_scale": float(scale)},
        lambda x, offset, _: (x[0], offset[1], offset[2], ints["group"] * ints["group_channels"]),
    )


_CONV = "stride padding dilation groups deform_groups"
_DCNV2 = "weight bias stride padding dilation deform_groups"
_DCNV3_INTS = (
    "kernel_h kernel_w stride_h stride_w pad_h pad_w dilation_h dilation_w group group_channels"
)
_ATTENTION = "value spatial_shapes level_start_index sampling_locations attention_weights"

# (class names, parameters of `apply` with "?" on the optional ones, the node). Forks differ, so a
# name may have several signatures.
KERNELS: list[tuple[str, str, Callable[[Arguments], KernelNode]]] = [
    ("CorrSampler", "volume coords radius", _correlation),
    (
        "MSDeformAttnFunction MultiScaleDeformableAttnFunction "
        "MultiScaleDeformableAttnFunction_fp16 MultiScaleDeformableAttnFunction_fp32 "
        "MultiScaleDeformableAttentionFunction",
        f"{_ATTENTION} im2col_step",
        _attention,
    ),
    ("_DCNv2 DCNv2Function", f"input offset mask {_DCNV2}", modulated_deform_conv),
    ("_DCNv2", f"input offset_mask {_DCNV2}", _joint_deform_conv),
    ("DeformConv2dFunction", f"input offset weight {_CONV} bias? im2col_step?", deform_conv),
    ("DeformConvFunction", f"input offset weight {_CONV} im2col_step?", deform_conv),
    (
        "ModulatedDeformConv2dFunction ModulatedDeformConvFunction",
        f"input offset mask weight bias {_CONV} im2col_step?",
        modulated_deform_conv,
    ),
    (
        "DCNv3Function",
        f"input offset mask {_DCNV3_INTS} offset_scale im2col_step remove_center?",
        _dcnv3,
    ),
]


def signatures(function: Any) -> dict[str, Callable[[Arguments], KernelNode]]:
    """The rows of KERNELS for this class, or for its nearest base that has any."""
    for base in function.__mro__:
        if rows := {row: build for names, row, build in KERNELS if base.__name__ in names.split()}:
            return rows
    return {}


def parse(function: Any, arguments: Sequence[Any]) -> KernelNode:
    """Raises Refusal if the arguments fit none of the Function's signatures."""
    for parameters, build in signatures(function).items():
        names = parameters.replace("?", "").split()
        if len(names) - parameters.count("?") <= len(arguments) <= len(names):
            return build(dict(zip(names, arguments)))
    raise Refusal(f"it has {len(arguments)} arguments")
