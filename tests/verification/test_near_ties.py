"""A point that rounding puts on either side of a tie does not fail a right model."""

import numpy as np

import gsrewrite
from tests.support.dialects.case import Case


def test_a_large_rotation_in_nearest_mode():
    image = np.random.default_rng(0).uniform(-1, 1, (1, 600, 600)).astype(np.float32)
    feeds = {"image": image, "angle": np.float32([33.3]), "centre": np.float32([300, 300])}
    model = Case("RotateTRT", feeds, {"interpolation": 1}, image).model()
    assert gsrewrite.verify(model, gsrewrite.rewrite(model), inputs=feeds).passed

    other = Case("RotateTRT", feeds, {"interpolation": 0}, image).model()
    assert not gsrewrite.verify(model, gsrewrite.rewrite(other), inputs=feeds).passed
