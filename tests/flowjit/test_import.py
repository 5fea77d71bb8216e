"""Importing flowjit refuses other platforms in one sentence, and changes no other library."""

import ast

import pytest

from tests.support import ROOT, python

NEEDS = "flowjit needs 64-bit CPython 3.11 or later, with the GIL, on Linux on x86-64 or AArch64"


@pytest.mark.parametrize(
    "fake, found",
    [
        ("sys.platform = 'win32'; del os.uname, os.register_at_fork, sys.abiflags", "Windows"),
        ("sys.platform = 'darwin'", "macOS"),
        ("sys.platform = 'freebsd14'", "freebsd14"),
        ("os.uname = lambda: os.uname_result([''] * 4 + ['ppc64le'])", "Linux on ppc64le"),
        ("sys.implementation.name = 'pypy'", "pypy"),
        ("sys.version_info = 3, 10, 13", "Python 3.10"),
        ("sys.maxsize = 2**31 - 1", "a 32-bit Python"),
        ("sys.abiflags = 't'", "a free-threaded Python"),
    ],
)
def test_another_platform_is_refused_before_any_dependency_is_imported(fake, found):
    # -S hides every installed package.
    done = python("-S", "-c", f"import os, sys, typing; {fake}; import flowjit", check=False)
    assert done.stderr.endswith(f"\nImportError: {NEEDS}, but this is {found}.\n")
    assert done.stderr.count("Traceback") == 1


@pytest.mark.parametrize("name", ["__init__.py", "_platform.py"])
def test_an_old_python_can_parse_its_refusal(name):
    assert ast.parse((ROOT / "flowjit" / name).read_text(), feature_version=(3, 6)).body


@pytest.mark.slow
def test_no_other_library_is_changed():
    assert python("-m", "tests.isolation", "cpu").stdout == ""


@pytest.mark.slow(period=4)
def test_changes_to_other_libraries_are_found():
    assert python("-m", "tests.isolation", "meddling").stdout.splitlines() == [
        "environment", "inspect.getfile", "numpy", "numpy.added", "pathlib.Path.home",
        "warning filters",
    ]  # fmt: skip
