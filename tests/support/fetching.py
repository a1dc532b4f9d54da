"""Test models for tests."""

import os

import pytest

from tools.models import catalog


def model_path(name):
    """Return the path of a test model. Where it cannot be had the test is skipped, but never in CI."""
    try:
        return catalog.fetch(name)
    except catalog.UnavailableError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(error))
