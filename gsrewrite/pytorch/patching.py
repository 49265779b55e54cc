"""Change PyTorch for the length of a block, so that nothing of the user's is lost."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

CORE: Any = torch._C  # its stubs leave out most of what the tracer offers
JIT: Any = torch.jit


@contextmanager
def shadowed(owner: Any, name: str, value: Any) -> Iterator[None]:
    """Set an attribute, then put back exactly what the owner itself held, which may be nothing."""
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
def unseen() -> Iterator[None]:
    """Hide operators from the tracer and from dispatch modes. This works inside an operator too."""
    tracer = CORE.DispatchKeySet(CORE._dispatch_key_parse("Tracer"))
    with CORE._ExcludeDispatchKeyGuard(tracer), CORE._DisableTorchDispatch():
        yield


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether it is ordinary numbers in one block of memory."""
    special = tensor.is_meta or tensor.is_quantized or tensor.is_nested
    return tensor.layout == torch.strided and not special


def tensors_in(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]
