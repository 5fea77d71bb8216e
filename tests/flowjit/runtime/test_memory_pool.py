"""The memory pool releases blocks that a program is done with, and keeps those that it reuses."""

import pytest

from tests.support import python

pytestmark = pytest.mark.slow

PRELUDE = """
import flowjit as flow
from flowjit.runtime import native_library
from flowjit.runtime.native import abi
import resource

def megabytes(field="VmRSS"):
    lines = dict(line.split(":") for line in open("/proc/self/status"))
    return int(lines[field].split()[0]) // 1024

def faults():
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt

def ones(kilobytes):
    return flow.ones(kilobytes * 256)

def turn():
    return len([ones(size) for size in (40_000, 9_000, 700) * 4])

def wait(seconds):
    for word in (abi.LAST_TIME, abi.PERIOD_START):
        native_library.loaded.state[word] -= 1000 * seconds

flow.cat([ones(1), ones(1024)]), flow.cat([ones(1024), ones(1024)])
start = megabytes()
"""


def printed(program):
    return list(map(int, python("-c", PRELUDE + program).stdout.split()))


def test_freed_tensors_go_back_to_the_system():
    program = """
for size in (100, 3_000, 200_000):
    tensors = [ones(size) for _ in range(400_000 // size)]
    pin = bytearray(100_000)  # It keeps the C library from trimming its heap.
    held = megabytes()
    del tensors
    print(held - start, megabytes() - start)
"""
    found = printed(program)
    assert min(found[::2]) > 350 and max(found[1::2]) < 60


def test_a_growing_tensor_needs_two_copies_of_itself():
    program = """
before = megabytes("VmHWM")
x, piece = ones(2048), ones(2048)
for _ in range(49):
    x = flow.cat([x, piece])
print(megabytes("VmHWM") - before)
"""
    assert 100 < printed(program)[0] < 230


def test_a_loop_keeps_its_blocks_until_it_is_over():
    program = """
turn(), turn()
before = faults()
for _ in range(8):
    wait(2)
    turn()
print(faults() - before, megabytes() - start)
for _ in range(6):
    wait(2)
    ones(1)
print(megabytes() - start)
turn(), turn(), turn()
print(megabytes() - start)
wait(7)
ones(1)
print(megabytes() - start)
"""
    faults, looping, after_other_work, looping_again, after_a_pause = printed(program)
    assert faults < 50 and min(looping, looping_again) > 180
    assert max(after_other_work, after_a_pause) < 30
