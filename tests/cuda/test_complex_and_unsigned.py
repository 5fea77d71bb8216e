import pytest

from tests.flowjit.ops import test_complex, test_unsigned
from tests.support import matrix


@pytest.mark.parametrize(
    ("program", "name"), matrix(test_complex.PROGRAMS, test_complex.NAMES, take=1)
)
def test_complex_programs(gpu, program, name):
    test_complex.check(program, name, "cuda")


@pytest.mark.parametrize(
    ("program", "name"), matrix(test_unsigned.PROGRAMS, test_unsigned.NAMES, take=1)
)
def test_unsigned_programs(gpu, program, name):
    test_unsigned.check(program, name, "cuda")
