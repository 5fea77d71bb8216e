import hashlib
import json
import shutil
import struct

import pytest

from flowjit.runtime import store
from tests.support import FULL, ROOT, python

PROGRAM = """
import sys, flowjit as flow
print((flow.tensor([1.0, 2.0]) * 3).tolist(), flow.cache.stats().compiled, "numba" in sys.modules)
"""


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("filled")
    assert python("-c", PROGRAM, cache=folder).stdout == "[3.0, 6.0] 2 True\n"
    return folder


@pytest.fixture
def cache(filled, tmp_path):
    return shutil.copytree(filled, tmp_path / "a cache, naïvely named")


def cli(*arguments, **options):
    return python("-m", "flowjit", *arguments, **options)


def test_a_cold_process_does_not_load_numbas_arrays(tmp_path):
    program = PROGRAM.replace('"numba"', '"numba.np.arrayobj"')
    assert python("-c", program, cache=tmp_path).stdout == "[3.0, 6.0] 2 False\n"


def test_a_warm_process_never_imports_numba(cache):
    assert python("-c", PROGRAM, cache=cache).stdout == "[3.0, 6.0] 0 False\n"
    shutil.rmtree(cache / "index")
    assert (
        python("-c", PROGRAM, cache=cache, FLOWJIT_NO_COMPILE="1").stdout == "[3.0, 6.0] 0 False\n"
    )


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: data[:-300] + bytes([data[-300] ^ 1]) + data[-299:],
        lambda data: data[:8] + b"\x63" + data[9:],
    ],
    ids=["emptied", "truncated", "bit flipped", "other version"],
)
def test_a_damaged_entry_is_reported_and_recompiled(cache, damage):
    for path in cache.glob("kernels/*"):
        path.write_bytes(damage(path.read_bytes()))
    report = cli("cache", "verify", cache=cache, check=False)
    assert report.returncode == 1 and "0 sound, 2 damaged" in report.stdout
    assert python("-c", PROGRAM, cache=cache).stdout == "[3.0, 6.0] 2 True\n"
    assert "2 sound, 0 damaged" in cli("cache", "verify", cache=cache).stdout


def test_format_1_as_documented(tmp_path):
    description = json.dumps(
        {"key": "k", "label": "add", "target": "cpu", "toolchain": "t"}
    ).encode()
    rest = struct.pack("<I", len(description)) + description + b"code"
    path = tmp_path / "k.kernel"
    path.write_bytes(b"FLOWJIT\0" + struct.pack("<I", 1) + hashlib.sha256(rest).digest() + rest)
    assert store.read_file(path) == ("k", "add", "cpu", "t", b"code")
    with pytest.raises(store.DamagedEntryError, match="another kernel"):
        store.read_file(path.rename(tmp_path / "other.kernel"))


def test_info_and_clear(cache):
    (cache / "kernels" / "notes.txt").write_text("mine")
    assert "kernels: 2\n" in cli("cache", "info", cache=cache).stdout
    assert "Deleted 2 kernels" in cli("cache", "clear", cache=cache).stdout
    assert [path.name for path in cache.rglob("*.*")] == ["notes.txt"]


def test_a_cache_that_cannot_be_written_costs_one_warning(tmp_path):
    (tmp_path / "file").touch()
    done = python("-c", PROGRAM, cache=tmp_path / "file" / "cache")
    assert done.stdout.startswith("[3.0, 6.0]") and done.stderr.count("cannot keep kernels") == 1
    assert cli("precompile", "neg", cache=tmp_path / "file" / "cache", check=False).returncode == 1


def test_a_miss_names_the_command_that_fills_it(cache):
    program = (
        "import flowjit as flow; print(flow.tensor([[1, 2]], dtype=flow.int16).amax(1).item())"
    )
    error = python("-c", program, cache=cache, check=False, FLOWJIT_NO_COMPILE="1").stderr
    command = error.strip().rpartition("Run: flowjit ")[2]
    assert command == "precompile amax --dtype int16"
    cli(*command.split(), cache=cache)
    assert python("-c", program, cache=cache, FLOWJIT_NO_COMPILE="1").stdout == "2\n"
    assert cli(*command.split(), cache=cache).stdout.startswith("Compiled 0 of")


def test_after_precompile_any_size_runs_without_numba(empty_cache):
    """A full run takes every op and dtype. Otherwise: the headline ops, in float32 and bfloat16."""
    ops = "masked_fill_ amin isnan linalg.inv getitem setitem matmul softmax add cumsum".split()
    dtypes = ["all"] if FULL else ["float32", "bfloat16"]
    cli("precompile", *([] if FULL else ops), *(f"--dtype={x}" for x in dtypes), cache=empty_cache)
    sweep = ROOT / "tests" / "sweep.py", *([] if FULL else [",".join(ops), ",".join(dtypes)])
    assert python(*sweep, cache=empty_cache, FLOWJIT_NO_COMPILE="1").stdout == "numba: False\n"


SCRIPT = """
import sys, flowjit as flow
from helper import least
x = flow.ones(int(sys.argv[1]), 50, requires_grad=True)
flow.compile(lambda x: least(x * 2 + 1).sum())(x).backward()
print(x.grad.sum().item(), flow.cache.stats().compiled)
sys.exit(0)
"""


def test_precompile_takes_a_script(tmp_path, empty_cache):
    script = tmp_path / "my program.py"
    script.write_text(SCRIPT)
    (tmp_path / "helper.py").write_text(
        "import flowjit as f\nleast = f.op(lambda x: f.language.sum(lambda k: abs(x[k])))"
    )
    cli("precompile", "--script", script, "--arg", "20", cache=empty_cache, FLOWJIT_NO_COMPILE="1")
    for rows in (20, 333):
        done = python(script, rows, cache=empty_cache, FLOWJIT_NO_COMPILE="1")
        assert done.stdout == f"{100.0 * rows} 0\n"
    script.write_text(SCRIPT.replace("+ 1", "- x"))
    failed = python(script, 20, cache=empty_cache, check=False, FLOWJIT_NO_COMPILE="1")
    assert "Run: flowjit precompile --script" in failed.stderr
    failed = cli("precompile", "--script", script, cache=empty_cache, check=False)
    assert failed.returncode == 1 and 'my program.py", line 4' in failed.stderr
