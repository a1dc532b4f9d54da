import pytest

from tests.support import need
from weebill import ort


@pytest.fixture(params=["stand-in", "real"])
def runtime(request):
    """These tests also run on ONNX Runtime itself, which shows that they describe it."""
    return ort if request.param == "stand-in" else need("onnxruntime")
