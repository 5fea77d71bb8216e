"""Counts the operators of PyTorch's database that agree with flowjit on every float32 sample.

Run `python -m tests.pytorch.count [PATTERN]`. It prints why each of the others does not count.
"""

import re
import sys

import pytest
import torch

import tests.conftest  # noqa: F401  (It has the Hypothesis profile that `database` loads.)
from tests.interpreted import interpreting
from tests.pytorch import database
from tests.pytorch.test_database import check_values


def reason_against(variants):
    """Why an operator does not count, or None if it does."""
    compared = 0
    for info in variants:
        if database.label(info) not in database.OFFERED:
            return "missing"
        for arguments in database.samples(info, torch.float32):
            try:
                compared += check_values(info, arguments)
            except (Exception, pytest.fail.Exception) as error:
                text = " ".join(str(error).split())[:200]
                return f"{type(error).__name__}: {text} for {database.describe(arguments)[:300]}"
    return None if compared else "no sample has values to compare"


def main(pattern=""):
    names = [name for name in database.COUNTED if re.search(pattern, name)]
    agreeing = 0
    with interpreting():
        for name in names:
            if (reason := reason_against(database.COUNTED[name])) is None:
                agreeing += 1
            else:
                print(f"{name}: {reason}", flush=True)
    print(f"{agreeing} of {len(names)} operators agree")


if __name__ == "__main__":
    main(*sys.argv[1:])
