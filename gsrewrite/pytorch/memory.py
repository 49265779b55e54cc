"""Watch memory while a module is traced, to see what the tracer cannot.

A compiled kernel fills a tensor that the trace knows as zeros. So each block of memory gets a
checksum when an operator writes it, and is held to that when an operator reads it.
"""

import ctypes
import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode

from gsrewrite.pytorch.patching import CORE, is_plain, is_tracing, tensors_in, unseen

# Operators that do not read the values of their first input.
_FILLS = ("zero_", "fill_", "copy_", "normal_", "uniform_", "bernoulli_")
_MEASURES = ("size", "numel", "dim", "_shape_as_tensor")
_FACTORIES = ("empty", "empty_strided", "zeros", "ones", "full")


def ignores_first(operator: str) -> bool:
    copies_shape = operator.startswith("new_") or operator.endswith("_like")
    return copies_shape or operator in _FILLS or operator in _MEASURES


def block_of(tensor: torch.Tensor) -> Any:
    return StorageWeakRef(tensor.untyped_storage())


def checksum(tensor: torch.Tensor) -> int:
    """Of the whole block. `numpy()` would leave a mark: the tensor could no longer be resized."""
    with unseen():
        storage = tensor.untyped_storage().cpu()
    if not storage.nbytes():
        return 0
    return zlib.crc32((ctypes.c_char * storage.nbytes()).from_address(storage.data_ptr()))


def dense(tree: Any) -> list[torch.Tensor]:
    return list(filter(is_plain, tensors_in(tree)))


@dataclass
class Reads:
    """What one node of the trace read, beyond the results of other nodes."""

    overwritten: bool = False
    outside: set[int] = field(default_factory=set)  # checksums of weights, NumPy's memory, ...
    functions: tuple[str, ...] = ()  # those that wrote it


class Watch(TorchDispatchMode):
    """Operators arrive here after the tracer has added their node, and before it has a result."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.graph: Any = None
        self.paused = True
        self.functions: tuple[str, ...] = ()  # that are running, outermost first
        self.reads: dict[Any, Reads] = defaultdict(Reads)  # by node
        self.authors: dict[Any, tuple[str, ...]] = {}  # by block
        self.written: dict[Any, int | None] = {}  # by block; None if it is still being filled
        self._overwritten: set[Any] = set()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:  # or PyTorch spends seconds on importing dynamo
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self.paused or func.is_view:
            with unseen():  # under a mode, `x.data` is a detach, which the tracer must still miss
                return func(*args, **kwargs or {})
        name, given = func.overloadpacket.__name__, dense((args, kwargs))
        # The tracer records a convolution only further down, where a mode keeps it out.
        if by_hand := name == "convolution" and is_tracing():
            values = list(map(CORE._get_value_trace, given))
            self.graph.insertNode(self.graph.create("gsrewrite::convolution", values, 0))
        node = self.open_node()
        self.notice(given)
        self.read(given[ignores_first(name) :])
        result = func(*args, **kwargs or {})
        if by_hand:
            CORE._set_value_trace(result, node.addOutput())

        # Inside one traced operator, PyTorch's own kernels fill what they allocate, too.
        inside = not is_tracing() and (node is None or node.kind() != f"aten::{name}")
        self.write(dense(result), finished=not (inside and name in _FACTORIES))
        if func._schema.is_mutable or "batch_norm" in name:
            self.write(t for t in given if block_of(t) in self.written)
        if node is None and any(block_of(t) in self._overwritten for t in given):
            self._overwritten.update(map(block_of, dense(result)))  # through a scripted function
        return result

    def write(self, tensors: Iterable[torch.Tensor], finished: bool = True) -> None:
        for tensor in tensors:
            self.written[block_of(tensor)] = checksum(tensor) if finished else None

    def notice(self, tensors: Iterable[torch.Tensor]) -> None:
        """Lay what has changed at the door of the Functions that are running."""
        for tensor in tensors:
            if (block := block_of(tensor)) in self.written:
                before, self.written[block] = self.written[block], checksum(tensor)
                if before not in (None, self.written[block]):
                    self._overwritten.add(block)
                    self.authors.setdefault(block, self.functions)

    def read(self, tensors: Sequence[torch.Tensor]) -> None:
        if (node := self.open_node()) is None:
            return
        for tensor in tensors:
            block, reads = block_of(tensor), self.reads[node]
            reads.overwritten |= block in self._overwritten
            reads.functions = reads.functions or self.authors.get(block, ())
            if block not in self.written and tensor.ndim:  # sizes are traced, as scalars
                reads.outside.add(checksum(tensor))

    def open_node(self) -> Any:
        """The node that is being recorded, if one is."""
        last = self.graph.return_node().prev()
        return None if last.outputsSize() or last.kind() == "prim::Return" else last
