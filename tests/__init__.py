import pytest

pytest.register_assert_rewrite("tests.support")  # so that a failing helper shows its values
