from pathlib import Path

import pytest

from tests.cache.support import values


@pytest.fixture
def files():
    Path("files").mkdir()
    for name in "ab":
        Path("files", name).write_text(name * 4)
    assert values() == [b"aaaa", b"bbbb"]
