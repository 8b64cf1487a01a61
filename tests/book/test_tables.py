import pytest

from book._tools.tables import PAGES, refreshed


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_tables_show_the_stored_runs(page):
    text = page.read_text("utf-8")
    assert "| `camel-cyclegan` |" in text
    assert text == refreshed(text)
