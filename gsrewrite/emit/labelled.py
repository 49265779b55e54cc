"""Tensors whose axes have letters, so that each reader can ask for the layout that it wants."""

from collections.abc import Mapping
from dataclasses import dataclass

from gsrewrite.emit.quirks import Quirk
from gsrewrite.emit.value import Size, Value, multiply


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

    def stride(self, letter: str) -> Size:
        return self[self.order.partition(letter)[2]]

    def cast(self, dtype: int) -> "Labelled":
        return Labelled(self.value.cast(dtype), self.sizes)

    def arrange(self, *axes: str) -> Value:
        """arrange("c", "", "np") has the shape (C, 1, N·P). It transposes only if it must."""
        axes = tuple("".join(filter(self.order.__contains__, axis)) for axis in axes)
        whole = len(axes) == 4 and all(axis in self.order for axis in axes)
        if (
            whole
            and "".join(axes) != self.order
            and self.value.builder.profile.tuning.shuns_reshapes
        ):
            # The first axis stays, if it can, and those of size 1 follow it.
            order = sorted(range(4), key=lambda a: (self.order.index(axes[a]), a > 0, axes[a]))
            return self.value.reshape(*(self[axes[a]] for a in order)).transpose(
                *map(order.index, range(4))
            )
        runs: list[str] = []  # of letters that stay side by side
        for letter in "".join(axes):
            if runs and runs[-1] + letter in self.order:
                runs[-1] += letter
            else:
                runs.append(letter)
        value = self.value
        if len(runs) > 4 and value.builder.suffers(Quirk.FOUR_AXES):
            return self._with_one_run_placed(runs).arrange(*axes)
        if len(runs) > 1:
            # A Reshape to another rank follows, which keeps optimisers from moving the Transpose.
            runs = [""] * (len(runs) == 2) + runs
            before = sorted(runs, key=lambda run: self.order.index(run) if run else -1)
            value = value.reshape(*(self[run] for run in before)).transpose(
                *map(before.index, runs)
            )
        return value.reshape(*(self[axis] for axis in axes))

    def _with_one_run_placed(self, runs: list[str]) -> "Labelled":
        """Bring the first run that is out of place forward, by a Transpose of four axes."""
        count = next(
            n for n in range(len(runs)) if not self.order.startswith("".join(runs[: n + 1]))
        )
        placed = "".join(runs[:count])
        passed, moved, rest = self.order.removeprefix(placed).partition(runs[count])
        value = self.arrange(placed, moved, passed, rest)
        return Labelled(value, {letter: self[letter] for letter in placed + moved + passed + rest})

    def split(self, letter: str, /, **parts: Size) -> "Labelled":
        """Take one axis for several, the outermost first."""
        pairs = (
            parts.items() if old == letter else [(old, size)] for old, size in self.sizes.items()
        )
        return Labelled(self.value, {new: size for each in pairs for new, size in each})

    def relabel(self, **axes: str) -> "Labelled":
        """relabel(n="n", p="pk") has the axes n and p, the latter made of the old p and k."""
        return Labelled(self.arrange(*axes.values()), {new: self[old] for new, old in axes.items()})


def label(value: Value, **sizes: Size) -> Labelled:
    return Labelled(value, sizes)
