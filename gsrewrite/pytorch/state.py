"""What a run of a module may change, kept so that it can be put back."""

import random
import sys
from collections import deque
from collections.abc import Callable
from functools import partial
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch

from gsrewrite.pytorch.patching import CORE, is_plain


class State:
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
        if undo := _undoing(item):
            self._undo.append(undo)

        parts: Any = ()
        if isinstance(item, dict):
            parts = item.values()
        elif isinstance(item, list | tuple | deque):
            parts = item
        elif isinstance(item, torch.jit.ScriptModule):
            parts = [vars(item), *item.children(), *_script_attributes(item).values()]
        elif isinstance(item, torch.nn.Module):
            parts, helpers = [vars(item)], True
        elif isinstance(item, torch.export.ExportedProgram):
            parts = [item.state_dict, item.constants]
        elif helpers and _is_helper(item):
            parts, helpers = [vars(item)], False
        for part in parts:
            self._keep(part, helpers)


def _undoing(item: Any) -> Callable[[], Any] | None:
    if type(item) in (torch.Tensor, torch.nn.Parameter):
        if is_plain(item):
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
    package = type(item).__module__.partition(".")[0]
    foreign = package in sys.stdlib_module_names or isinstance(
        item, type | ModuleType | torch.Tensor
    )
    return isinstance(item, SimpleNamespace) or (hasattr(item, "__dict__") and not foreign)


def _reset_tensor(tensor: Any, memory: Any, values: Any) -> None:
    """Through `data`, so that autograd sees no change."""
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
