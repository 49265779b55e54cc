"""What the tests share. The most used names are here too; the rest are in the modules."""

from tests.support.models import (
    MODES,
    NEWEST_OPSET,
    PADDINGS,
    all_nodes,
    make_model,
    op_types,
    sampler_inputs,
    sampler_model,
    tensor_type,
)
from tests.support.optional import missing, need
from tests.support.paths import FIXTURES, ROOT
from tests.support.running import assert_gives, build_engine, newest_opset_that_runs, rewritten, run

__all__ = [
    "FIXTURES",
    "MODES",
    "NEWEST_OPSET",
    "PADDINGS",
    "ROOT",
    "all_nodes",
    "assert_gives",
    "build_engine",
    "make_model",
    "missing",
    "need",
    "newest_opset_that_runs",
    "op_types",
    "rewritten",
    "run",
    "sampler_inputs",
    "sampler_model",
    "tensor_type",
]
