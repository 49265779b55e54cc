"""A known name with another contract is refused by name, never guessed at."""

import pytest

import gsrewrite
from tests.support.dialects import CASES, REFUSALS
from tests.support.dialects.case import Draw


@pytest.mark.parametrize("fault", REFUSALS)
def test_refused_by_name(fault):
    name, edit = REFUSALS[fault]
    case = CASES[name](Draw())
    edit(case)
    model = case.model()
    model.graph.node[0].name = "odd_one"
    before = model.SerializeToString()
    with pytest.raises(gsrewrite.RewriteError, match="odd_one"):
        gsrewrite.rewrite(model)
    assert model.SerializeToString() == before
