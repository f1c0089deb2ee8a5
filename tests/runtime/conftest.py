import pytest

from tests.backends.agreement import require_opencl
from tests.support.conftest import cold_cache

__all__ = ["cold_cache"]


@pytest.fixture(params=["neon", "cl"])
def target(request):
    """Each target that generates code of its own."""
    if request.param == "cl":
        require_opencl()
    return request.param
