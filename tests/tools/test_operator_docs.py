import pytest

from tools import operator_docs


@pytest.mark.native
def test_the_page_is_current():
    assert operator_docs.PAGE.read_text(encoding="utf-8") == operator_docs.page(), "run python -m tools.operator_docs"
