import pytest

pytest.register_assert_rewrite("tests.released.cases", "tests.released.user")
