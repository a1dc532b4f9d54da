"""Test models for tests."""

import os

import pytest

from tools.models import catalog, exports


def model_path(name):
    """Return the path of a test model. Where it cannot be had the test is skipped, but never in CI."""
    try:
        return exports.model_file(name) if name in exports.EXPORTS else catalog.fetch(name)
    except catalog.UnavailableError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(error))
