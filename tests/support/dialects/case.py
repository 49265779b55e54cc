"""A custom node with its inputs and its answer."""

from dataclasses import dataclass, field

import numpy as np
import onnx
from onnx import helper

from tests.support.models import make_model


class Draw:
    """Random inputs in one of two sets of sizes. An axis that differs between them is dynamic."""

    def __init__(self, variant=0, dtype=np.float32):
        self.variant, self.dtype, self.rng = variant, dtype, np.random.default_rng(variant)

    def pick(self, *choices):
        return choices[self.variant]

    def uniform(self, shape, low=-1.0, high=1.0):
        return self.rng.uniform(low, high, shape).astype(self.dtype)


@dataclass
class Case:
    op: str  # as domain::name
    inputs: dict  # in order; None for an optional input that is left out
    attributes: dict
    expected: np.ndarray
    constants: list = field(default_factory=list)  # the inputs that are initializers

    @property
    def feeds(self):
        return {k: v for k, v in self.inputs.items() if v is not None and k not in self.constants}

    def node(self, output="y", name="sampler", **renamed):
        domain, _, op_type = self.op.rpartition("::")
        inputs = ["" if v is None else renamed.get(k, k) for k, v in self.inputs.items()]
        node = helper.make_node(op_type, inputs, [output], name, domain=domain)
        node.attribute.extend(helper.make_attribute(*item) for item in self.attributes.items())
        return node

    def model(self, opset=17, other=None) -> onnx.ModelProto:
        """The node alone, dynamic on every axis where the case `other` has another size."""

        def declare(name, array, like):
            sizes = enumerate(zip(array.shape, like.shape))
            return array.dtype, [a if a == b else f"{name}{axis}" for axis, (a, b) in sizes]

        other = other or self
        inputs = {k: declare(k, v, other.inputs[k]) for k, v in self.feeds.items()}
        _, shape = declare("y", self.expected, other.expected)
        outputs = {"y": (next(iter(self.inputs.values())).dtype, shape)}
        constants = {name: self.inputs[name] for name in self.constants}
        return make_model([self.node()], inputs, outputs, opset=opset, constants=constants)


def with_scalar_inputs(case, op, attributes, **scalars):
    """The same operation as PyTorch passes it through: its options are constant inputs."""
    inputs = case.inputs | {k: np.array(v, type(v)) for k, v in scalars.items()}
    return Case(op, inputs, attributes, case.expected, [*case.constants, *scalars])


ATEN, FALLBACK = "org.pytorch.aten::", "org.pytorch.aten::ATen"
