"""Find what is built like a sampler, and the tensors where it may begin and end.

That is: gathers from one table, at the Floor of shared coordinates, that end in one sum.
"""

import heapq
import itertools
from collections import defaultdict
from collections.abc import Container, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from onnx import NodeProto

from gsrewrite.lifting.lazy import RULES
from gsrewrite.model import walk
from gsrewrite.model.inference.symbolic import single_name
from gsrewrite.model.nodes import domain_of
from gsrewrite.model.scopes import Scope
from gsrewrite.model.tensors import BOOL, FLOATS, INTEGERS, Dim, Tensor, product, quotient

GATHERS = {"Gather", "GatherElements", "GatherND"}
_RESHAPES = {"Flatten", "If", "Reshape", "Squeeze", "Unsqueeze"}  # PyTorch squeezes in an If
_MOVES = _RESHAPES | {"Cast", "CastLike", "Identity", "Transpose"}
_PADS = {"Concat", "Pad"}
_SUMS = {"Add", "ReduceSum", "Sub", "Sum"}
_ARITHMETIC = {"Add", "Div", "Mul", "Sub"}
_LINEAR = _MOVES | _SUMS | _ARITHMETIC | {"Concat", "Gather", "Neg", "Slice", "Split", "Where"}
_STOPS = {"Concat", "Floor", "MatMul", "ReduceSum"}  # end the search for the coordinates
_ON_PIXELS = _LINEAR | GATHERS | {"Expand", "Pad", "Tile"}
_COMPARISONS = {"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"}
_MOST_NODES = 600  # of a sampler, without those that compute sizes
_LONGEST_CHAIN = 40  # nodes from the image or the coordinates to the gathers


@dataclass(frozen=True)
class Cut:
    """Where a candidate may begin and end. Its nodes read the values of no other tensors."""

    flow: "Flow"
    nodes: frozenset[int]
    gather: str  # the operator that reads the image
    image: Tensor
    coordinates: tuple[Tensor, ...]  # a plane for each axis, or one grid
    grid_axis: int | None  # where the one grid keeps the coordinates
    positions: tuple[str, ...]  # what is rounded: a tensor for each axis, or one for all
    result: Tensor

    @property
    def rank(self) -> int:
        grid, axis = self.coordinates[0], self.grid_axis
        return len(self.coordinates) if axis is None else grid.static(axis) or 0

    @property
    def scope(self) -> Scope:
        return self.flow.scope

    @cached_property
    def protos(self) -> list[NodeProto]:
        nodes = (self.scope.body.node[index] for index in self.nodes)
        return sorted(nodes, key=lambda node: self.flow.position[node.output[0]])

    @property
    def thresholds(self) -> list[str]:
        """The constants and sizes that its nodes compare with."""
        comparisons = (node for node in self.protos if node.op_type in _COMPARISONS)
        return [name for node in comparisons for name in node.input if name in self.flow.fixed]

    @property
    def tests_pixels(self) -> bool:
        """Whether it does more than move, weight and add pixels, as a mask of valid depths does.

        Probes would miss that, since they cannot try every value of a pixel.
        """
        pixels = {self.image.name}
        for node in self.protos:
            if not pixels.isdisjoint(walk.reads(node)):
                if node.op_type not in _ON_PIXELS or self.flow.tensor(node.output[0]).dtype == BOOL:
                    return True
                pixels.update(node.output)
        return False


@dataclass(frozen=True)
class Flow:
    """Follows values through a scope. Constants and sizes do not count as values."""

    scope: Scope

    def node(self, name: str) -> NodeProto:
        """The standard node that writes the tensor, or an empty one."""
        index = self.scope.producers.get(name)
        known = index is not None and not domain_of(self.scope.body.node[index].domain)
        return self.scope.body.node[self.scope.producers[name]] if known else NodeProto()

    def tensor(self, name: str) -> Tensor:
        return self.scope.tensors.get(name) or Tensor(name)

    @cached_property
    def position(self) -> dict[str, int]:
        nodes = (self.scope.body.node[index] for index in self.scope.order)
        return {name: place for place, node in enumerate(nodes) for name in node.output}

    @cached_property
    def readers(self) -> dict[str, list[NodeProto]]:
        found = defaultdict(list)
        for node in self.scope.body.node:
            for name in walk.reads(node):
                found[name].append(node)
        return found

    @cached_property
    def fixed(self) -> set[str]:
        """The tensors that follow from constants and sizes."""
        found = {name for name, tensor in self.scope.tensors.items() if _is_fixed(tensor)}
        for node in (self.scope.body.node[index] for index in self.scope.order):
            if node.op_type == "Shape" or (_is_known(node) and found.issuperset(walk.reads(node))):
                found.update(node.output)
        return found

    @cached_property
    def origins(self) -> dict[str, tuple[str, int]]:
        """For each dynamic size that a node computes, the first tensor and axis that have it."""
        found: dict[str, tuple[str, int]] = {}
        for name in sorted(self.scope.tensors, key=lambda each: self.position.get(each, -1)):
            for axis, dim in enumerate(self.tensor(name).shape or ()):
                if size := single_name(dim):
                    found.setdefault(size, (name, axis))
        return {size: place for size, place in found.items() if place[0] in self.position}

    def sources(self, name: str) -> list[str]:
        return [each for each in walk.reads(self.node(name)) if each not in self.fixed]

    def region(self, result: str, inputs: Container[str]) -> frozenset[int] | None:
        """The nodes that compute the result's values from these inputs, if it needs no others."""
        found, pending = set[str](), [result]
        while pending:
            if (name := pending.pop()) not in inputs and name not in found:
                if not _is_known(self.node(name)) or len(found) > _MOST_NODES:
                    return None
                found.add(name)
                pending += self.sources(name)
        return frozenset(self.scope.producers[name] for name in found)


def candidates(scope: Scope, exempt: Container[int]) -> Iterator[tuple[int, list[Cut]]]:
    """The number of gathers and the cuts of each: grids before planes, and large before small."""
    flow, groups = Flow(scope), defaultdict[Hashable, dict[int, list[str]]](dict)
    for index in scope.order:
        node = scope.body.node[index]
        if node.op_type not in GATHERS or len(node.input) != 2 or index in exempt:
            continue
        table, places = map(flow.tensor, node.input)
        if table.dtype in FLOATS and not _is_fixed(places) and places.name in scope.producers:
            positions = _rounded(flow, places.name, False) or _rounded(flow, places.name, True)
            keys = frozenset(_expression(flow, name) for name in positions)
            if 1 <= len(keys) <= 3:
                groups[_image_chain(flow, table.name)[-1], keys][index] = positions
    for group in groups.values():
        if len(group) in (1, 2, 4, 8) and (cuts := list(_cuts(flow, group))):
            yield len(group), cuts


def _is_fixed(tensor: Tensor) -> bool:
    if tensor.load or tensor.constant is not None:
        return True
    return tensor.content is not None and None not in tensor.content.flat


def _is_known(node: NodeProto) -> bool:
    return not domain_of(node.domain) and (node.op_type in RULES or node.op_type == "If")


def _is_lookup(flow: Flow, node: NodeProto) -> bool:
    return node.op_type in GATHERS and not flow.fixed.issuperset(node.input[1:])


def _rounded(flow: Flow, index: str, by_cast: bool, depth: int = 3) -> list[str]:
    """The nearest tensors behind an index that Floor or Ceil rounds, or else a Cast."""
    found, seen, pending = [], {index}, [index]
    while pending and len(seen) < _MOST_NODES:
        node = flow.node(name := pending.pop())
        sources = [flow.tensor(source) for source in flow.sources(name)]
        truncates = node.op_type == "Cast" and flow.tensor(name).dtype in INTEGERS
        rounds = truncates if by_cast else node.op_type in ("Floor", "Ceil")
        if rounds and sources and sources[0].dtype in FLOATS:
            # Exporters clamp an integer as a float, so a Cast may only restore its type.
            earlier = _rounded(flow, sources[0].name, True, depth - 1) if by_cast and depth else []
            found += earlier or [_before_step(flow, sources[0].name)]
        elif _is_known(node) and not _is_lookup(flow, node):
            new = sorted({source.name for source in sources if source.dtype != BOOL} - seen)
            seen.update(new)
            pending += new
    return found


def _before_step(flow: Flow, name: str) -> str:
    """The second corner may be written as Floor(x + 1), beside Floor(x)."""
    node = flow.node(name)
    steps = (flow.tensor(each).constant for each in node.input if node.op_type == "Add")
    if not any(x is not None and (x == 1).all() for x in steps):
        return name
    (x,) = flow.sources(name)
    return x if any(reader.op_type in ("Cast", "Floor") for reader in flow.readers[x]) else name


def _expression(flow: Flow, name: str, depth: int = 6) -> Hashable:
    """Equal for tensors that an exporter has computed twice."""
    node, constant = flow.node(name), flow.tensor(name).constant
    if constant is not None:
        return constant.shape, constant.tobytes()
    if not depth or len(node.input) > 5 or node.op_type not in (*RULES, "Shape"):
        return name
    options = (attribute.SerializeToString() for attribute in node.attribute)
    inputs = (_expression(flow, each, depth - 1) for each in node.input)
    return node.op_type, list(node.output).index(name), *options, *inputs


def _image_chain(flow: Flow, table: str) -> list[str]:
    """The table, and what it was reshaped and padded from."""
    chain = [table]
    while len(chain) < _LONGEST_CHAIN and flow.node(chain[-1]).op_type in _MOVES | _PADS:
        sources = flow.sources(chain[-1]) or flow.node(chain[-1]).input[:1]
        if len(set(sources)) != 1:
            break
        chain.append(sources[0])
    return chain


def _coordinate_chain(flow: Flow, position: str) -> list[str]:
    """The position, and each earlier tensor that it follows from alone, point by point."""
    chain, frontier = [position], {position}
    for _ in range(_LONGEST_CHAIN):
        node = flow.node(name := max(frontier, key=lambda each: flow.position.get(each, -1)))
        operands = [flow.tensor(each) for each in node.input if each in flow.fixed]
        uneven = node.op_type in _ARITHMETIC and not all(map(_is_scalar, operands))
        if uneven or not _is_known(node) or node.op_type in _STOPS:
            break
        frontier = frontier - {name} | set(flow.sources(name))
        if len(frontier) == 1:
            chain += frontier
        elif not frontier:
            break
    return chain


def _is_scalar(tensor: Tensor) -> bool:
    """Whether it is one number, or one for each axis."""
    if tensor.shape is not None and product(tensor.dims) in (1, 2, 3):
        return True
    return (array := tensor.stored()) is not None and array.size > 0 and array.min() == array.max()


def _common(chains: Sequence[list[str]]) -> list[str]:
    return [name for name in chains[0] if all(name in chain for chain in chains)]


def _cuts(flow: Flow, group: dict[int, list[str]]) -> Iterator[Cut]:
    gathers = [flow.scope.body.node[index] for index in group]
    copies = defaultdict(list)
    for name in dict.fromkeys(name for positions in group.values() for name in positions):
        copies[_expression(flow, name)].append(_coordinate_chain(flow, name))
    positions = tuple(each[0][0] for each in copies.values())
    if any(_is_clamped_by_gsrewrite(flow, name) for name in positions):
        return
    chains = [_common(each) for each in copies.values()]
    images = _common([_image_chain(flow, node.input[0]) for node in gathers])
    results = _results(flow, gathers, {*images, *itertools.chain(*chains)})
    ranks = {4: (2,), 8: (3,)}.get(len(gathers), (2, 3))
    ends = _coordinates(flow, chains, ranks), _floats(flow, images), _floats(flow, results)
    for (coordinates, axis), image, result in itertools.product(*ends):
        nodes = flow.region(result.name, {tensor.name for tensor in (image, *coordinates)})
        if nodes and image not in coordinates:
            yield Cut(flow, nodes, gathers[0].op_type, image, coordinates, axis, positions, result)


def _is_clamped_by_gsrewrite(flow: Flow, position: str) -> bool:
    """gsrewrite clamps a coordinate by Min(Where(x > low, x, low), high), which removes NaN."""
    recent = [position]
    for _ in range(6):
        for name in (name for name in recent if flow.node(name).op_type == "Min"):
            low = flow.node(flow.node(name).input[0])
            condition = flow.node(low.input[0]) if low.op_type == "Where" else NodeProto()
            keeps = condition.op_type in ("Greater", "Equal") and condition.input[0] == low.input[1]
            if keeps or low.op_type == "ThresholdedRelu":
                return True
        recent = list({source for name in recent for source in flow.sources(name)})
    return False


def _floats(flow: Flow, names: Sequence[str]) -> list[Tensor]:
    """Those of a float type and a known rank, with the last first."""
    tensors = map(flow.tensor, reversed(names))
    return [tensor for tensor in tensors if tensor.dtype in FLOATS and tensor.shape]


def _coordinates(
    flow: Flow, chains: list[list[str]], ranks: Container[Dim]
) -> Iterator[tuple[tuple[Tensor, ...], int | None]]:
    grids, points = _common(chains), flow.tensor(chains[0][0]).shape if chains[0] else None
    for grid in _floats(flow, grids):
        # A grid that also holds other samplers' points, as for other levels, is not this one's.
        share = points and quotient(product(grid.dims), product(points))
        for axis, size in reversed(list(enumerate(grid.dims))):
            if size in ranks and len(chains) in (1, size) and not _exceeds(share, size):
                yield (grid,), axis
    own = [_floats(flow, [name for name in chain if name not in grids]) for chain in chains]
    if all(own) and len(own) in ranks:
        # Planes begin as early as they can, or where they are in pixels, or where they are rounded.
        starts = [(chain[0], _last_computed(flow, chain), chain[-1]) for chain in own]
        yield from ((planes, None) for planes in dict.fromkeys(zip(*starts)))


def _exceeds(a: object, b: object) -> bool:
    return isinstance(a, int) and isinstance(b, int) and a > b


def _last_computed(flow: Flow, chain: list[Tensor]) -> Tensor:
    return next((t for t in chain[::-1] if flow.node(t.name).op_type in _ARITHMETIC), chain[0])


def _continues(flow: Flow, node: NodeProto, result: str) -> bool:
    """Whether the node is the result's only reader, and could be replaced with it."""
    plain = len(node.output) == 1 and node.op_type != "If"
    return plain and result in node.input and flow.scope.readers[result] == 1


def _results(flow: Flow, gathers: list[NodeProto], inputs: set[str]) -> list[str]:
    """The sum of all corners, and the first few tensors that mask or rearrange it."""
    corners = {node.output[0]: {node.output[0]} for node in gathers}
    pending, results = sorted((flow.position[name], name) for name in corners), list[str]()
    while pending and len(corners) < _MOST_NODES and len(results) < 6:
        node = flow.node(name := heapq.heappop(pending)[1])
        terms = [corners[each] for each in walk.reads(node) if each in corners]
        corners[name] = corners[name].union(*terms)
        if len(corners[name]) == len(gathers):
            if flow.region(name, inputs) is None:
                continue
            if node.op_type == "ReduceSum" or (node.op_type in _SUMS and len(terms) > 1):
                results = [name]
            elif results and _continues(flow, node, results[-1]):
                results.append(name)
        for reader in flow.readers[name]:
            if reader.op_type in _LINEAR and not _is_lookup(flow, reader):
                for output in set(filter(None, reader.output)) - corners.keys():
                    corners[output] = set()
                    heapq.heappush(pending, (flow.position[output], output))
    return results
