from contextlib import suppress

with suppress(ImportError):  # tests.gpu runs without it
    import pytest

    pytest.register_assert_rewrite("tests.support")  # so that a failing helper shows its values
