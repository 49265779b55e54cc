"""Other inputs than the example, which are likely to lie in the module's domain.

A kernel may use a whole number as an address without checking it, as RoiAlign does with a batch
index. So whole numbers keep their sign, and stay within the range that the example has.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_flatten, tree_unflatten

from gsrewrite.pytorch.subject import Inputs

Change = Callable[[Any, np.random.Generator], Any]  # of a NumPy array of float64


def nearby(x: Any, rng: np.random.Generator) -> Any:
    """Within the example's range, or for one repeated number, near it."""
    low, high = x.min(), x.max()
    if low == high:
        return x * rng.uniform(0.5, 1, x.shape) if low else rng.uniform(0, 0.5, x.shape)
    anchor = np.clip(0, low, high)
    turned = (low < 0 < high) & (x % 1 != 0) & (rng.random(x.shape) < 0.5)
    moved = (x - anchor) * rng.uniform(0.1, 1, x.shape) * np.where(turned, -1, 1)
    return np.clip(anchor + moved, low, high)


def rolled(x: Any, _rng: np.random.Generator) -> Any:
    """The same rows in another order, for a module that wants them normalised, say."""
    rows = tuple(axis for axis in range(x.ndim - 1) if x.shape[axis] > 1)
    return np.roll(x, 1, rows or None)


def far(x: Any, rng: np.random.Generator) -> Any:
    """Of any sign and size, for a kernel that leaves ordinary values alone, as a clip does."""
    x = nearby(x, rng) if x.min() == x.max() else x
    anything = rng.normal(size=x.shape) * 10 ** rng.uniform(-1, 3, x.shape)
    return np.where(x % 1 == 0, x, anything)


def smaller(x: Any, rng: np.random.Generator) -> Any:
    """For integers and masks. What may be a size stays above 0."""
    if x.min() >= 0 and x.max() <= 1:
        bits = rng.integers(0, 2, x.shape)
        return 1 - x if np.array_equal(bits, x) else bits
    return np.where(x > 1, np.floor(1 + (x - 1) * rng.random(x.shape)), x)


def jittered(x: Any, rng: np.random.Generator) -> Any:
    """By a few roundings of float32."""
    return np.where(x % 1 == 0, x, x * (1 + 1e-6 * rng.normal(size=x.shape)))


def changed(inputs: Inputs, change: Change, which: Collection[int], seed: int = 0) -> Inputs:
    """A copy, in which the tensors at these positions have other values, where those are finite."""
    rng = np.random.default_rng(seed)

    def edit(index: int, tensor: torch.Tensor) -> torch.Tensor:
        if index not in which or not tensor.numel():
            return tensor
        old = tensor.to("cpu", torch.float64, copy=True).numpy()
        new = change(np.nan_to_num(old, posinf=0, neginf=0), rng)
        return tensor.copy_(torch.from_numpy(np.where(np.isfinite(old), new, old)))

    return _copied(inputs, edit)


def copied(inputs: Inputs) -> Inputs:
    return _copied(inputs, lambda _, tensor: tensor)


def doubled(inputs: Inputs, axes: Mapping[int, Sequence[int]]) -> Inputs:
    """Twice the size keeps sizes equal that were, divisible, and every index in range."""

    def edit(index: int, tensor: torch.Tensor) -> torch.Tensor:
        for axis in axes.get(index, ()):
            tensor = torch.cat([tensor, tensor], axis)
        return tensor

    return _copied(inputs, edit)


def _copied(inputs: Inputs, edit: Callable[[int, torch.Tensor], torch.Tensor]) -> Inputs:
    leaves, structure = tree_flatten(inputs)
    places = [place for place, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]
    for index, place in enumerate(places):
        old, new = leaves[place], edit(index, leaves[place].detach().clone())
        # Not a leaf, since those may not be changed in place.
        leaves[place] = new.requires_grad_().clone() if old.requires_grad else new
    return Inputs(*tree_unflatten(leaves, structure))
