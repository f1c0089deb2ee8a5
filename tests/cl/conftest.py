import pytest

from graph_examples.backends.cl import device, discovery
from tests.backends.agreement import require_opencl


@pytest.fixture
def opened():
    require_opencl()
    return device.open_device(discovery.choose_device(None), None, use_cache=True)
