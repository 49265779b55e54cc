"""Turn steps into named nodes, through graphsurgeon. Only what a result needs is written."""

from collections.abc import Callable, Container, Iterator

import onnx_graphsurgeon as gs
from onnx import NodeProto
from onnx.helper import tensor_dtype_to_np_dtype

from gsrewrite.emit.builder import Body
from gsrewrite.emit.value import Step, Value
from gsrewrite.model.tensors import BOOL, INT64, Tensor

MARK = "/gsrewrite/"  # in the name of every new node
COORDINATES_MARK = "/gsrewrite/coords/"  # in the names of those that never see a pixel
PREPARED_MARK = "/gsrewrite/prepared/"  # of a GridSample whose grid is already folded or rounded


class Writer:
    """Serves one graph, result by result. A step that two results share is written once."""

    def __init__(self, opset: int, unique_name: Callable[[str], str]) -> None:
        self.opset, self._unique_name = opset, unique_name
        self.inputs: dict[str, Tensor] = {}  # what the new nodes read of the user's graph
        self._variables: dict[Step, list[gs.Variable]] = {}
        self._named: dict[str, gs.Variable] = {}  # the tensors that the user's graph knows

    def write(self, result: Value, name: str, prefix: str) -> list[NodeProto]:
        """The nodes that are still lacking to compute the result, under that name."""
        step = result.step
        if step in self._variables or not step.op_type or step.outputs > 1:
            step = Step("Identity", (result,), {}, 1, step.holds_pixels)
        nodes = [
            node for each in _order(step, self._variables) for node in self._node(each, prefix)
        ]
        self._named[name] = self._variables[step][0]
        self._named[name].name = name
        return list(
            gs.export_onnx(gs.Graph(nodes, opset=self.opset), do_type_check=False).graph.node
        )

    def _node(self, step: Step, prefix: str) -> Iterator[gs.Node]:
        if not step.op_type:
            tensor = step.attributes["tensor"]
            if tensor.name not in self._named:
                self.inputs[tensor.name], self._named[tensor.name] = (
                    tensor,
                    gs.Variable(tensor.name),
                )
            self._variables[step] = [self._named[tensor.name]]
            return
        domain, _, op_type = step.op_type.rpartition("::")
        inputs = [self._variables[value.step][value.output] for value in step.inputs]
        attributes = {k: list(v) if isinstance(v, tuple) else v for k, v in step.attributes.items()}
        mark = attributes.pop("mark", MARK if step.holds_pixels else COORDINATES_MARK)
        name = self._unique_name(f"{prefix}{mark}{op_type}")
        if op_type == "Constant":
            attributes["value"] = gs.Constant("", attributes["value"])
        elif op_type == "Loop":
            before, attributes["body"] = self._body(step.attributes["body"], name, prefix)
            inputs.append(gs.Variable.empty())
            yield from before
        outputs = [gs.Variable(self._unique_name(f"{name}_out")) for _ in range(step.outputs)]
        self._variables[step] = outputs
        yield gs.Node(op_type, name, attributes, inputs, outputs, domain or None)

    def _body(self, body: Body, name: str, prefix: str) -> tuple[list[gs.Node], gs.Graph]:
        """What does not depend on the round stands before the Loop."""
        counter, going, again = (
            gs.Variable(self._unique_name(f"{name}_{role}"), tensor_dtype_to_np_dtype(dtype), ())
            for role, dtype in (("round", INT64), ("going", BOOL), ("again", BOOL))
        )
        self._variables[body.round.step] = [counter]
        before: list[gs.Node] = []
        inside = [gs.Node("Identity", self._unique_name(f"{name}_Identity"), {}, [going], [again])]
        varying = {body.round.step}
        for step in _order(body.result.step, self._variables):
            if any(value.step in varying for value in step.inputs):
                varying.add(step)
            (inside if step in varying else before).extend(self._node(step, prefix))
        (result,) = self._variables[body.result.step]
        result.dtype = tensor_dtype_to_np_dtype(body.result.dtype)
        return before, gs.Graph(inside, [counter, going], [again, result], name, opset=self.opset)


def _order(last: Step, done: Container[Step]) -> list[Step]:
    """Depth first, so that a runtime that follows the file finishes one tile before the next."""
    ordered: dict[Step, None] = {}
    pending = [last]
    while pending:
        lacking = (
            v.step for v in pending[-1].inputs if v.step not in done and v.step not in ordered
        )
        if (step := next(lacking, None)) is None:
            ordered[pending.pop()] = None
        else:
            pending.append(step)
    return list(ordered)
