"""What is particular to AffineGrid. The shared cases run one folder up."""

import pytest

from tests.support import assert_gives, rewritten
from tests.support.dialects.affine_grid import affine_case
from tests.support.dialects.case import Draw


@pytest.mark.parametrize("fed", [False, True], ids=["constant", "input"])
@pytest.mark.parametrize("aligned", [0, 1])
def test_an_affine_axis_of_size_one_sits_at_the_centre_as_in_pytorch(aligned, fed):
    thin = affine_case("AffineGrid", 5, aligned, Draw(), size=(2, 3, 1, 4, 1))
    thin.constants = [] if fed else thin.constants
    assert_gives(rewritten(thin.model(20)), thin.feeds, thin.expected)
