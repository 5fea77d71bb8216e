import pytest

from tests.support import python


@pytest.mark.slow(period=16)
def test_the_back_end_changes_no_other_library():
    assert python("-m", "tests.isolation", "pytorch").stdout == ""
