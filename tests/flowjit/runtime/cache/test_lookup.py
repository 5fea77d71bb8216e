import hashlib
import json
import shutil
import signal
import struct
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowjit.runtime.cache import store
from tests.support import python

pytestmark = pytest.mark.slow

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


@pytest.mark.slow(period=2)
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
    with pytest.raises(store.DamagedEntryError, match="does not match its file name"):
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


@pytest.mark.slow(period=4)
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


SCRIPT = """
import sys, flowjit as flow
from helper import least
x = flow.ones(int(sys.argv[1]), 50, requires_grad=True)
flow.compile(lambda x: least(x * 2 + 1).sum())(x).backward()
print(x.grad.sum().item(), flow.cache.stats().compiled)
sys.exit(0)
"""


@pytest.mark.slow(period=2)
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


# A new kernel for each of these, after the two that `filled` has.
MORE = """
import flowjit as flow
x = flow.tensor([1.0, 2.0])
def work(k=0):
    assert [(-x).tolist(), (x + x).tolist(), (x * 3).tolist()] == [[-1, -2], [2, 4], [3, 6]]
"""


def assert_sound(cache, count):
    assert f"{count} sound, 0 damaged" in cli("cache", "verify", cache=cache).stdout


def test_many_processes_and_threads_fill_one_cache(cache):
    program = (
        MORE + "import concurrent.futures as f; list(f.ThreadPoolExecutor(4).map(work, range(8)))"
    )
    with ThreadPoolExecutor(4) as pool:
        runs = list(pool.map(lambda _: python("-c", program, cache=cache), range(4)))
    assert [run.stderr for run in runs] == [""] * 4 and not list(cache.rglob("*.partial"))
    assert_sound(cache, 4)


def test_a_writer_that_is_killed_part_way_leaves_no_entry(cache):
    """The system kills a process that writes past this limit, in the middle of the file."""
    limited = "import resource as r, signal as s; s.signal(s.SIGXFSZ, s.SIG_DFL); "
    limited += "r.setrlimit(r.RLIMIT_CORE, (0, 0)); r.setrlimit(r.RLIMIT_FSIZE, (500, 500)); work()"
    done = python("-B", "-c", MORE + limited, cache=cache, check=False)
    assert done.returncode == -signal.SIGXFSZ
    assert [path.stat().st_size for path in cache.rglob("*.partial")] == [500]
    assert python("-c", MORE + "work()", cache=cache).stderr == ""
    assert_sound(cache, 4)


def test_a_full_disk_costs_one_warning(cache):
    limited = "import resource as r; r.setrlimit(r.RLIMIT_FSIZE, (100, 100)); work()"
    errors = python("-B", "-c", MORE + limited, cache=cache).stderr
    assert errors.count("Warning") == 1 and "cannot keep kernels" in errors
    assert not list(cache.rglob("*.partial"))
    assert_sound(cache, 2)


def test_a_cache_that_is_deleted_during_a_run_is_made_again(cache):
    program = MORE + "x * 3; import shutil; shutil.rmtree(flow.cache.directory()); work()"
    assert python("-c", program, cache=cache).stderr == ""
    assert_sound(cache, 2)


@pytest.mark.parametrize("opened", [".", "kernels", "index"])
def test_a_cache_that_any_user_can_write_to_is_not_used(cache, opened):
    (cache / opened).chmod(0o1777)
    done = python("-c", PROGRAM, cache=cache, check=False, FLOWJIT_NO_COMPILE="1")
    assert done.returncode and "any user can write to" in done.stderr
    assert "any user can write to" in cli("cache", "verify", cache=cache, check=False).stderr
    if opened == ".":
        done = python("-c", PROGRAM, cache=cache)
        assert done.stdout == "[3.0, 6.0] 2 True\n" and done.stderr.count("any user can") == 1


def test_an_entry_that_any_user_can_write_to_is_replaced_by_one_that_they_cannot(cache):
    min(cache.glob("kernels/*"), key=lambda path: path.stat().st_size).chmod(0o666)
    assert (
        python("-c", "import os; os.umask(0)" + PROGRAM, cache=cache).stdout
        == "[3.0, 6.0] 1 True\n"
    )
    assert not any(path.stat().st_mode & 0o002 for path in cache.rglob("*"))


def test_another_toolchain_compiles_its_own(cache):
    program = "import llvmlite.binding; llvmlite.__version__ += '.post1'" + PROGRAM
    assert python("-c", program, cache=cache).stdout == "[3.0, 6.0] 2 True\n"
    assert "another toolchain, not used: 2" in cli("cache", "info", cache=cache).stdout


def test_a_users_op_that_is_edited_is_compiled_again(cache):
    program = (
        "import flowjit as f\n@f.op\ndef mine(x): return {}\nprint(mine(f.tensor([3.0])).item())"
    )
    for body, answer in (("x + 1", 4), ("x + 2", 5), ("x * 2", 6)):
        assert float(python("-c", program.format(body), cache=cache).stdout) == answer


@given(st.data())
def test_any_file_decodes_or_is_reported_as_damaged(data):
    fields = {
        name: st.just("k") | st.none() | st.lists(st.integers()) for name in store.Entry._fields
    }
    text = st.fixed_dictionaries({}, optional=fields).map(json.dumps).map(str.encode)
    description = data.draw(text | st.binary() | st.just(b"[" * 5000))
    length = data.draw(st.just(len(description)) | st.integers(0, 2**32 - 1))
    rest = struct.pack("<I", length) + description + b"code"
    with suppress(store.DamagedEntryError):
        found = store.decode(b"FLOWJIT\0\1\0\0\0" + hashlib.sha256(rest).digest() + rest, "k")
        assert found == ("k", "k", "k", "k", b"code")


def test_a_relative_folder_stays_where_it_was(cache):
    program = f"import os; os.chdir({str(cache)!r})" + MORE + "x * 3; os.chdir('index'); work()"
    python("-c", program, cache=".", FLOWJIT_NO_COMPILE="false")
    assert_sound(cache, 4)


# In a fresh process, since pytest has imported `logging`, whose hook for forks takes a lock.
FORK_IN_A_COMPILE = """
import flowjit as flow, logging, os, signal, sys, threading, time
signal.alarm(300)
x = flow.tensor([1.0, 2.0]) * 3
threading.Thread(target=x.neg).start()
while "numba" not in sys.modules:
    time.sleep(0.001)
if not os.fork():
    os._exit((x + x).tolist() != [6, 12])
print(os.wait()[1])
"""
INTERRUPTED_IMPORT = """
import flowjit as flow, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
x, seen = flow.tensor([1.0, 2.0]) * 3, []
def interrupt(event, arguments):
    if event == "import" and "numba.core.ir" in sys.modules and not seen:
        seen.append(1), signal.raise_signal(signal.SIGINT)
sys.addaudithook(interrupt)
try:
    x.neg()
except KeyboardInterrupt:
    print(x.neg().sum().item() + 9)
"""


@pytest.mark.parametrize("program", [FORK_IN_A_COMPILE, INTERRUPTED_IMPORT], ids=["fork", "Ctrl-C"])
def test_the_first_compile_survives_a_fork_or_an_interrupt(cache, program):
    assert float(python("-c", program, cache=cache).stdout) == 0
