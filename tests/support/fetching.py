"""Test models for tests."""

import os
from contextlib import contextmanager

import pytest

from tools.models import catalog, exports


@contextmanager
def or_skip():
    """Where something cannot be had the test is skipped, but never in CI."""
    try:
        yield
    except catalog.UnavailableError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(error))


def model_path(name):
    with or_skip():
        return exports.model_file(name) if name in exports.EXPORTS else catalog.fetch(name)
