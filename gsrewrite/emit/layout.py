"""Tensors whose axes have letters, so that each reader can ask for the layout that it wants."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from gsrewrite.emit.graph import Size, Value, multiply


@dataclass(frozen=True)
class Labelled:
    """`sizes` lists the axes as they lie in memory, whatever the Value's own shape is."""

    value: Value
    sizes: Mapping[str, Size]

    def __getitem__(self, letters: str) -> Size:
        """The product of these axes' sizes. An axis that is not listed has size 1."""
        size: Size = multiply(self.sizes.get(letter, 1) for letter in sorted(letters))
        return size

    @property
    def order(self) -> str:
        """The axes that are, or may be, longer than 1."""
        return "".join(letter for letter, size in self.sizes.items() if size != 1)

    def around(self, letter: str) -> tuple[str, str, str]:
        """The axes before this one, itself, and those after it."""
        return "".join(self.sizes).partition(letter)

    def along(self, letter: str) -> Value:
        """With this axis as axis 1. A last axis of 1 would slow ONNX Runtime's Transposes."""
        before, _, after = self.around(letter)
        if self[after] == 1:
            return self.arrange(before, letter)
        return self.arrange(before, letter, after)

    def axes(self) -> list[str] | None:
        """The letters on each axis of the Value as it is, if its shape keeps them whole.

        None for more than five axes, which LiteRT and Qualcomm's NPU do not take.
        """
        if len(self.value.shape) > 5:
            return None
        axes, rest = [], self.order
        for size in self.value.shape:
            fits = (n for n in range(len(rest) + 1) if self[rest[:n]] == size)
            if (count := next(fits, None)) is None:
                return None
            axes.append(rest[:count])
            rest = rest[count:]
        return axes

    def cast(self, dtype: int) -> "Labelled":
        return Labelled(self.value.cast(dtype), self.sizes)

    def arrange(self, *axes: str) -> Value:
        """arrange("c", "", "np") has the shape (C, 1, N·P). It transposes only if it must."""
        runs: list[str] = []  # of letters that stay side by side
        for letter in filter(self.order.__contains__, "".join(axes)):
            if runs and runs[-1] + letter in self.order:
                runs[-1] += letter
            else:
                runs.append(letter)
        value = self.value
        if len(runs) > 1:
            # A Reshape to another rank follows, which keeps optimizers from moving the Transpose.
            runs = ["", *runs] if len(runs) == 2 else runs
            before = sorted(runs, key=lambda run: self.order.index(run) if run else -1)
            value = value.reshape(*(self[run] for run in before))
            value = value.transpose(*map(before.index, runs))
        return value.reshape(*(self[axis] for axis in axes))

    def ordered(self, letters: str) -> "Labelled":
        return self.relabel(**dict(zip(letters, letters)))

    def relabel(self, **axes: str) -> "Labelled":
        """relabel(n="n", p="pk") has the axes n and p, the latter made of the old p and k."""
        sizes = {new: self[old] for new, old in axes.items()}
        moves = "".join(filter(self.order.__contains__, "".join(axes.values()))) != self.order
        return Labelled(self.arrange(*axes.values()) if moves else self.value, sizes)

    def split(self, letter: str, /, **parts: Size) -> "Labelled":
        """Take one axis for several, the outermost first."""
        pairs = (
            parts.items() if old == letter else [(old, size)] for old, size in self.sizes.items()
        )
        return Labelled(self.value, {new: size for each in pairs for new, size in each})

    def chunks(self, letter: str, sizes: Sequence[Size]) -> list["Labelled"]:
        """Cut along an axis. A tensor without that axis is the same in every chunk."""
        if len(sizes) == 1 or letter not in self.sizes:
            return [self] * len(sizes)
        parts = self.along(letter).split(1, sizes)
        return [Labelled(x, {**self.sizes, letter: size}) for x, size in zip(parts, sizes)]

    def slice(self, letter: str, start: Size, size: Size) -> "Labelled":
        if start == 0 and size == self[letter]:
            return self
        part = self.along(letter).slice(1, start, start + size)
        return Labelled(part, {**self.sizes, letter: size})

    def sum(self, letters: str) -> "Labelled":
        """Sum over axes that lie side by side."""
        rest = {letter: size for letter, size in self.sizes.items() if letter not in letters}
        if self[letters] == 1:
            return Labelled(self.value, rest)
        summed = "".join(filter(letters.__contains__, self.order))
        axes = self.axes() or []
        axes = axes if summed in axes else [*filter(None, self.order.partition(summed))]
        axes = axes if len(axes) > 1 else [*axes, ""]  # OpenCV has no tensors of rank 1
        return Labelled(self.arrange(*axes).sum(axes.index(summed)), rest)


def label(value: Value, **sizes: Size) -> Labelled:
    return Labelled(value, sizes)


def join(parts: Sequence[Labelled], letter: str, total: Size) -> Labelled:
    """Concatenate along an axis, which then has this size."""
    first = parts[0]
    if len(parts) == 1:
        return first
    joined = first.value.builder.concat([x.along(letter) for x in parts], 1)
    return Labelled(joined, {**first.sizes, letter: total})


def combine(op: Callable[[Value, Value], Value], a: Labelled, b: Labelled, order: str) -> Labelled:
    """Apply an elementwise operator, with the axes in this order and each broadcast as needed."""
    sizes = {letter: a[letter] if a[letter] != 1 else b[letter] for letter in order}
    long = "".join(letter for letter in order if sizes[letter] != 1)
    groups = itertools.groupby(long, lambda letter: (a[letter] == 1, b[letter] == 1))
    runs = ["".join(letters) for _, letters in groups]
    axes = (a.order == long and a.axes()) or []  # the first operand keeps its shape if it can
    if len(axes) < 2 or not all(any(axis in run for run in runs) for axis in axes):
        axes = runs if len(runs) > 1 else ["", "".join(runs)]
    return Labelled(op(a.arrange(*axes), b.arrange(*axes)), sizes)
