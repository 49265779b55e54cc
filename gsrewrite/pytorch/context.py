"""A module as an exporter sees it, the state that a run changes, and patches of PyTorch."""

import random
import sys
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import partial
from types import ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

CORE: Any = torch._C  # its stubs leave out most of what the tracer offers
JIT: Any = torch.jit

PLACEHOLDERS = "the module writes nodes of its own, and computes placeholders for them"

Axis = tuple[int, int]  # the index of a tensor among the inputs, and one of its axes


def tensors_in(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


class Inputs(NamedTuple):
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class ExportContext:
    module: Any
    example: Inputs
    exporting: Callable[[], AbstractContextManager[Any]]  # sets the mode and flags of an export
    feeds: Callable[[Inputs], Sequence[Any]] = lambda _: ()  # the file's inputs, in its order
    results: Callable[[Any], Sequence[Any]] = tensors_in  # likewise, of what the module returns
    torchscript: bool = False
    has_own_node: Callable[[Any], bool] = lambda _: False  # whether a Function is not inlined
    dynamic_axes: Mapping[Axis, object] = field(default_factory=dict)  # with their names
    check_sizes: Callable[[Inputs], None] = lambda _: None  # raises unless they were declared
    excuse: str = ""  # why the file is meant to differ from the module, if it is
    advice: str = ""  # what to do if it differs, where the cause can be guessed

    @property
    def traceable(self) -> bool:
        """Whether a trace of the module shows what the exporter saw."""
        scripted = isinstance(self.module, torch.jit.ScriptModule | torch.jit.ScriptFunction)
        return self.torchscript and not scripted


class DispatchMode(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:  # or PyTorch spends seconds on importing dynamo
        return False


@contextmanager
def patched(owner: Any, name: str, value: Any) -> Iterator[None]:
    """Set an attribute, then put back exactly what the owner itself had, which may be nothing."""
    before = dict(vars(owner))
    setattr(owner, name, value)
    try:
        yield
    finally:
        if name in before:
            setattr(owner, name, before[name])
        else:
            delattr(owner, name)


def is_tracing() -> bool:
    return CORE._get_tracing_state() is not None


@contextmanager
def untraced() -> Iterator[None]:
    state = CORE._get_tracing_state()
    CORE._set_tracing_state(None)
    try:
        yield
    finally:
        CORE._set_tracing_state(state)


@contextmanager
def hidden() -> Iterator[None]:
    """Hide operators from the tracer and from dispatch modes. This works inside an operator too."""
    tracer = CORE.DispatchKeySet(CORE._dispatch_key_parse("Tracer"))
    with CORE._ExcludeDispatchKeyGuard(tracer), CORE._DisableTorchDispatch():
        yield


def is_dense(tensor: torch.Tensor) -> bool:
    """Whether the tensor is ordinary numbers in one storage."""
    special = tensor.is_meta or tensor.is_quantized or tensor.is_nested
    return tensor.layout == torch.strided and not special


def to_numpy(value: Any) -> Any:
    """A copy, as a file holds it: a complex number is a pair."""
    if not isinstance(value, torch.Tensor):
        return np.asarray(value)
    tensor = value.detach().cpu().clone()
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor.resolve_conj())
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy()


def brief(error: BaseException) -> str:
    return " ".join(str(error).split())[:200] or type(error).__name__


class Snapshot:
    """The random generators, and the tensors, containers and attributes below some objects.

    The objects themselves are restored, since a copy would miss what their closures refer to.
    """

    def __init__(self, *roots: Any) -> None:
        self._undo: list[Callable[[], Any]] = [
            partial(random.setstate, random.getstate()),
            partial(np.random.set_state, np.random.get_state()),
            partial(torch.set_rng_state, torch.get_rng_state()),
        ]
        if torch.cuda.is_initialized():
            self._undo.append(partial(torch.cuda.set_rng_state_all, torch.cuda.get_rng_state_all()))
        self._seen: dict[int, Any] = {}
        for root in roots:
            self._keep(root, helpers=True)

    def restore(self) -> None:
        for undo in self._undo:
            undo()

    def _keep(self, item: Any, helpers: bool) -> None:
        """Helper objects are followed one step only: beyond lie trainers and data sets."""
        if isinstance(item, int | float | str) or id(item) in self._seen:
            return
        self._seen[id(item)] = item
        if undo := _undo_for(item):
            self._undo.append(undo)

        parts: Any = ()
        if isinstance(item, dict):
            parts = item.values()
        elif isinstance(item, list | tuple | deque):
            parts = item
        elif isinstance(item, torch.jit.ScriptModule):
            parts = [vars(item), *item.children(), *_script_attributes(item).values()]
        elif isinstance(item, torch.nn.Module):
            parts = [vars(item)]
            helpers = True
        elif isinstance(item, torch.export.ExportedProgram):
            parts = [item.state_dict, item.constants]
        elif helpers and _is_helper(item):
            parts = [vars(item)]
            helpers = False
        for part in parts:
            self._keep(part, helpers)


def _undo_for(item: Any) -> Callable[[], Any] | None:
    if type(item) in (torch.Tensor, torch.nn.Parameter):
        if is_dense(item):
            return partial(_reset_tensor, item, item.data, item.data.to("cpu", copy=True))
    elif isinstance(item, dict | set | list | deque):
        return partial(_refill, item, _content(item))
    elif type(item) is np.ndarray and item.flags.writeable:
        return partial(np.copyto, item, item.copy())
    elif isinstance(item, torch.jit.ScriptModule):
        return partial(_reset_script, item, _script_attributes(item))
    elif isinstance(item, torch.Generator | np.random.RandomState):
        generator: Any = item
        return partial(generator.set_state, generator.get_state())
    elif isinstance(item, np.random.Generator):
        return partial(setattr, item.bit_generator, "state", item.bit_generator.state)
    elif type(item) is random.Random:
        return partial(item.setstate, item.getstate())
    return None


def _is_helper(item: Any) -> bool:
    if isinstance(item, type | ModuleType | torch.Tensor) or not hasattr(item, "__dict__"):
        return False
    package = type(item).__module__.partition(".")[0]
    return isinstance(item, SimpleNamespace) or package not in sys.stdlib_module_names


def _reset_tensor(tensor: Any, memory: Any, values: Any) -> None:
    """Write through `data`, so that autograd sees no change."""
    if not tensor.is_set_to(memory):
        tensor.data = memory
    now = memory.cpu()
    if not now.equal(values) and not torch.isclose(now, values, 0, 0, equal_nan=True).all():
        with torch.inference_mode(memory.is_inference()):
            memory.copy_(values)


def _content(container: Any) -> list[Any]:
    if isinstance(container, dict):
        return [part for entry in container.items() for part in entry]
    return list(container)


def _refill(container: Any, content: list[Any]) -> None:
    if list(map(id, _content(container))) == list(map(id, content)):
        return
    container.clear()
    if isinstance(container, dict):
        for key, value in zip(content[::2], content[1::2]):
            container[key] = value
    elif isinstance(container, set):
        container.update(content)
    else:
        container.extend(content)


def _script_attributes(module: Any) -> dict[str, Any]:
    """A scripted module keeps its attributes, weights included, outside Python."""
    found = CORE._jit_debug_module_iterators(module._c)["named_attributes"]
    return {name: value for name, value in found if not isinstance(value, torch.ScriptObject)}


def _reset_script(module: Any, attributes: dict[str, Any]) -> None:
    for name, value in attributes.items():
        module._c.setattr(name, value)
