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
from gsrewrite.sampling.spec import WINDOW_AXES, Sampling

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
    at = s.coordinates
    mesh = np.stack(np.meshgrid(*s.window, indexing="ij"), -1).reshape(1, 1, -1, s.rank)
    points = at["p"] * multiply(map(len, s.window))
    each = label(at.arrange("n", "p", "", "r") + mesh, n=at["n"], p=points, r=s.rank)
    return replace(s, coordinates=each, window=())
