"""What an operator consists of. Each has a file here, and a row in the registry."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Set
from dataclasses import dataclass
from typing import Generic, TypeVar

from onnx import AttributeProto, NodeProto

from gsrewrite.emit.graph import Builder, Value
from gsrewrite.model.nodes import Node
from gsrewrite.model.scopes import Scope
from gsrewrite.model.tensors import Array, Feeds, Tensor
from gsrewrite.operators.probing import Probe
from gsrewrite.sampling.spec import Sample


@dataclass(frozen=True)
class NodeTraits:
    """A sampler node, as far as a runtime's support depends on it."""

    op_type: str  # from a description: the standard node that says the same, or ""
    types: Set[int]  # of its image and its coordinates
    rank: int  # of its image
    mode: str = ""
    padding: str = ""
    aligned: bool = False
    lone_pixel: bool = False  # an axis has size 1, or may have
    lone_image: bool = False  # the batch is 1, or may be
    constant_batch: bool = False  # an input is a constant with several images
    dynamic: bool = False  # a size is known only at run time
    prepared: bool = False  # no point is midway between two pixels, or needs reflecting
    omits_input: bool = False  # an optional input is left out, and a later one is there
    domain: str = ""
    opset: int = 0  # of the standard domain
    attributes: Mapping[str, AttributeProto] | None = None  # None: the node is yet to be written


class Description(ABC):
    """What a sampler computes, whichever exporter wrote it. Each tensor has a known rank."""

    @property
    @abstractmethod
    def result(self) -> Tensor:
        """The type and shape of the one output."""

    @property
    def method(self) -> str:
        """What its lowering does beside sampling, in words for the report."""
        return ""

    @property
    def traits(self) -> NodeTraits:
        return NodeTraits("", {self.result.dtype}, 4)

    @property
    def first_opset(self) -> int:
        """From this opset on, the standard node can say the same."""
        return 2**31

    @property
    def rounds(self) -> bool:
        """Whether it copies the nearest pixel."""
        return False

    @property
    def warnings(self) -> tuple[str, ...]:
        return ()


@dataclass(frozen=True)
class ParsedNode:
    description: Description
    notes: tuple[str, ...] = ()
    standard: bool = False  # a node of the ONNX standard, written as its opset specifies
    guessed: bool = False  # the type of its first input was assumed


@dataclass(frozen=True, eq=False)
class Site:
    """A sampler node, or the node that writes the result of a hand-written sampler."""

    scope: Scope
    index: int
    parsed: ParsedNode | None
    refusal: str = ""  # why it could not be parsed
    nodes: frozenset[int] = frozenset()  # of a sampler that was written out by hand
    gather: str = ""  # the operator by which that reads its image
    prepared: bool | None = False  # as in NodeTraits; None if a rewrite left no record of it

    @property
    def proto(self) -> NodeProto:
        proto: NodeProto = self.scope.body.node[self.index]
        return proto


Parser = Callable[[Node], ParsedNode]  # raises Refusal if the node breaks its contract
D = TypeVar("D", bound=Description)


@dataclass(frozen=True)
class Operator(Generic[D]):
    description: type[D]
    parsers: Mapping[str, Parser]  # by the node's name, or "aten::name", or "plugin::name"
    lowering: Callable[[Builder, D, Sample], Value]
    reference: Callable[[D, Feeds], Array]  # in float64 NumPy
    probe: Callable[[Probe, D], None]  # draws inputs that put a replacement to the test
    # If it rounds: the other results that it could give, had its positions been rounded otherwise.
    near_ties: Callable[[D, Feeds, bool], Iterable[Array]] = lambda *_: ()
    native_first: bool = False  # its nodes stay wherever the target is known to run them
    is_attention: bool = False
