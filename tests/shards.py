"""Splits the full run into shards. `python tests/shards.py` prints their names.

A test's folder decides its group, and a hash of its name decides its shard within the group. So a
new test needs no entry here, and the shards of a group take about equally long.
"""

from zlib import crc32

# How many shards each group has. Raise a count when its shards pass ten minutes on two cores.
_COUNTS = {"cpu": 6, "peers": 4, "cuda": 3}
_GROUP_BY_FOLDER = {"pytorch": "peers", "install": "peers", "cuda": "cuda"}

SHARDS = [f"{group}-{k + 1}" for group, count in _COUNTS.items() for k in range(count)]


def group_of(path):
    """`path` is that of a test file or a folder, relative to the checkout."""
    folder = [*path.split("/"), ""][1]
    return _GROUP_BY_FOLDER.get(folder, "cpu")


def shard_of(test_id):
    group = group_of(test_id)
    return f"{group}-{crc32(test_id.encode()) % _COUNTS[group] + 1}"


if __name__ == "__main__":
    print(*SHARDS)
