"""Where the repository, its exported models and the corpus lie."""

import os
from pathlib import Path

import numpy as np
import onnx

ROOT = Path(__file__).parents[2]
FIXTURES = ROOT / "fixtures"
EXPORTS = sorted(FIXTURES.glob("*.onnx"))
CORPUS = os.environ.get("GSREWRITE_CORPUS")


def load_fixture(name):
    """The model, its inputs by name, and its one expected output."""
    with np.load(FIXTURES / f"{name}.npz") as feeds:
        inputs = dict(feeds)
    with np.load(FIXTURES / f"{name}.expected.npz") as outputs:
        (expected,) = outputs.values()
    return onnx.load(FIXTURES / f"{name}.onnx"), inputs, expected
