import pytest

from tests.support import python


@pytest.mark.slow(period=4)
def test_compiling_for_a_gpu_changes_no_other_library():
    assert python("-m", "tests.isolation", "cuda").stdout == ""
