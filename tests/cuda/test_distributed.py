from pathlib import Path

from tests.support import ranks


def test_two_ranks_with_cuda_tensors():
    program = Path(__file__).with_name("on_ranks.py")
    done = ranks(2, "-m", "pytest", "-q", "-p", "no:cacheprovider", program)
    assert done.stdout.count("1 passed") == 2
