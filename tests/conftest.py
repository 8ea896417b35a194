import pytest

pytest.register_assert_rewrite("support")


@pytest.fixture
def out(tmp_path):
    """A folder for traces, which does not exist yet."""
    return tmp_path / "traces"
