import pytest

from tests.programs.words import pairs_of
from tests.support import standard_promotion


@pytest.fixture(autouse=True)
def _as_users_write():
    with standard_promotion():
        yield


@pytest.fixture
def without_float64():
    with pairs_of("float32"):
        yield
