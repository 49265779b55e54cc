"""The ways to compute a Sampling. Each is a frozen dataclass whose fields are its parameters."""

from dataclasses import replace

import numpy as np

from gsrewrite.emit.graph import multiply
from gsrewrite.emit.layout import Labelled, label
from gsrewrite.errors import Refusal
from gsrewrite.sampling.forms.gather import Gather
from gsrewrite.sampling.forms.native import Native
from gsrewrite.sampling.forms.ramps import Ramps
from gsrewrite.sampling.forms.window import Window
from gsrewrite.sampling.spec import WINDOW_AXES, Axis, Sampling

Form = Gather | Window | Native | Ramps


def sample(form: Form, s: Sampling) -> Labelled:
    if s.window and not isinstance(form, Window):
        window = dict(zip(WINDOW_AXES, map(len, s.window)))
        return sample(form, point_by_point(s)).split("p", p=s.coordinates["p"], **window)
    return form.sample(s).split("i", n=s.coordinates["n"], h=s.coordinates["h"])


def point_by_point(s: Sampling) -> Sampling:
    """Each point of each window by itself."""
    if len(s.levels) > 1:
        raise Refusal("only the form for windows reads several levels at once")
    at, (level,) = s.coordinates, s.levels
    scale, shift = np.transpose([(axis.scale, axis.shift) for axis in level.axes])
    mesh = np.stack(np.meshgrid(*s.window, indexing="ij"), -1).reshape(1, 1, -1, s.rank)
    positions = at.arrange("n", "p", "", "r") * scale.reshape(1, 1, 1, -1) + (mesh + shift)
    each = label(positions, n=at["n"], p=at["p"] * multiply(map(len, s.window)), r=s.rank)
    level = replace(level, axes=tuple(Axis(axis.size) for axis in level.axes))
    return replace(s, levels=(level,), coordinates=each, window=())
