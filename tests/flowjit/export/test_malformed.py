"""Files whose checksums hold, but whose programs are malformed."""

import copy
import time

import pytest

import flowjit as flow
from flowjit.export import Dim, ExportError, export, serialization
from flowjit.ops.sort import _kth_index
from tests import fuzzed_programs
from tests.program_files import assembled, found, loaded, parts, places, saved
from tests.support import FULL, SEED, by_tier, python

STATEFUL, INDEXING, SORTING, SMALL_INVERSE = range(4)


def seed(number):
    return copy.deepcopy(fuzzed_programs.seeds()[number])


def set_all(key, value, under=None):
    def change(lines):
        for owner, own in places(found(lines, under) if under else lines):
            if own == key:
                owner[own] = value(owner[own]) if callable(value) else value

    return change


def set_nodes(op, value):
    def change(lines):
        for owner, key in places(lines):
            if type(owner[key]) is list and owner[key][:1] == [op]:
                owner[key] = value(owner[key])

    return change


def store_to_input(lines):
    routine = next(x for x in lines if "arrays" in x)
    found(routine, "store")[0]["buffer"] = routine["arrays"][0]["buffer"]


CASES = {
    "number of an earlier line": (STATEFUL, set_all("callee", 10**6)),
    "number of an earlier value": (STATEFUL, set_all("sources", [99])),
    "an error's name": (STATEFUL, set_all("error", "SystemExit")),
    "may only be read": (STATEFUL, set_all("state", [])),
    "no tensor for the parameter": (STATEFUL, set_all("dtype", "int32", "tensors")),
    "has gaps": (STATEFUL, set_all("strides", lambda x: [2 * y for y in x], "tensors")),
    "another dtype or shape": (STATEFUL, set_all("offset", 1, "extents")),
    "a symbol of the interface": (STATEFUL, set_all("symbols", ["other"])),
    "an op that gives an integer": (STATEFUL, set_nodes("symbol", lambda x: ["sqrt", 4])),
    "result does not match the outputs": (
        STATEFUL,
        lambda x: found(x, "module")[0].update(outputs=[]),
    ),
    "a view leaves its variable": (STATEFUL, set_all("offset", 1, "view")),
    "is missing": (STATEFUL, set_all("position", 9)),
    "cannot be here with 1 operands": (STATEFUL, set_nodes("add", lambda x: x[:-1])),
    "cannot give bool": (STATEFUL, set_nodes("exp", lambda x: ["exp", "bool", x[2]])),
    "reads an argument": (STATEFUL, set_nodes("arg", lambda x: [*x[:2], -1])),
    "one int for arg": (STATEFUL, set_nodes("arg", lambda x: [*x[:2], True])),
    "invalid attribute": (INDEXING, set_all("dim", 5)),
    "not a plain name": (SORTING, set_nodes("var", lambda x: [*x[:2], f"{x[2]}); f("])),
    "cannot be an array": (SORTING, set_all("written", False, "arrays")),
    "keys may only be read": (SORTING, store_to_input),
    "a positive constant": (
        SORTING,
        lambda x: [y.update(step=y["start"]) for y in found(x, "loop")],
    ),
    "uniform, but has scratch": (SORTING, set_all("uniform", True)),
    "on the stack": (SMALL_INVERSE, set_nodes("const", lambda x: [*x[:2], x[2] * 1000])),
}


@pytest.mark.parametrize("message", CASES)
def test_load_refuses(message):
    number, change = CASES[message]
    lines, blocks = seed(number)
    change(lines)
    with pytest.raises(ExportError, match=f"^export.load: the file is malformed: .*{message}"):
        loaded(assembled(lines, blocks))


def test_the_blocks_must_be_those_that_are_described():
    lines, blocks = seed(STATEFUL)
    for given, message in ((blocks[:-64], "describes more"), (blocks + bytes(64), "holds more")):
        with pytest.raises(ExportError, match=message):
            loaded(assembled(lines, given))


def test_a_case_of_a_long_file_is_verified_before_its_first_use(monkeypatch):
    monkeypatch.setattr(serialization, "_EAGER_BYTES", 0)
    lines, blocks = seed(SORTING)
    set_all("position", 9)(lines)
    module = loaded(assembled(lines, blocks)).module()
    with pytest.raises(ExportError, match=r"malformed: statement 0 .* operand 9 is missing"):
        module(flow.ones(2, 9))


def test_bounds_are_verified_at_each_size():
    """The view starts at `rows - 2`, which is right only for the example."""
    rows = [{0: Dim("rows", min=3)}]
    lines, blocks = parts(saved(export(lambda x: x[1:] + 1, (flow.ones(3),), dynamic_shapes=rows)))
    assert lines[0] == ["symbol", "rows"]
    index = lines.pop()
    lines += [["sub", {"size": 0}, 2], lines[index["cases"][0]["line"]], index]
    index["cases"][0]["line"] = len(lines) - 2
    lines[-2] = copy.deepcopy(lines[-2])
    set_all("offset", {"size": len(lines) - 3}, "view")(lines[-2])
    module = loaded(assembled(lines, blocks)).module()
    assert module(flow.arange(3.0)).tolist() == [2, 3]
    with pytest.raises(ExportError, match="a view leaves its variable"):
        module(flow.arange(4.0))


def with_requirement(more):
    """The seed, requiring that the last of these lines is positive. They are numbered from 1."""
    index = seed(SORTING)[0][-1]
    index["cases"][0]["requires"] = [
        {"size": len(more), "least": 1, "greatest": None, "excluded": []}
    ]
    return assembled([["symbol", "rows"], *more, index])


@pytest.mark.parametrize(
    ("message", "make"),
    [
        ("stands for more", lambda: [["mul", {"size": k}, {"size": k}] for k in range(60)]),
        ("nested too deeply", lambda: [["add", {"size": k}, 1] for k in range(10**4)]),
        ("nested too deeply", lambda: [b"[" * 10**6]),
        ("is not JSON", lambda: [b"1" * 10**6]),
        ("more than 4,194,304 lines", lambda: [b"\n" * 2**22]),
    ],
)
def test_what_is_past_a_limit_is_refused_quickly(message, make):
    data, start = with_requirement(make()), time.process_time()
    with pytest.raises(ExportError, match=message):
        loaded(data)
    assert time.process_time() - start < 2


def test_names_cannot_shadow_those_of_the_generated_source():
    lines, blocks = seed(SORTING)
    names = {"n": "scratch", "i": "load", "j": "range", "key": "sizes", "rank": "for"}
    set_nodes("var", lambda x: [*x[:2], names.get(x[2], x[2])])(lines)
    x = flow.tensor([[3.0, 1, 2, 9, 8, 7, 4, 6, 5]] * 2)
    assert loaded(assembled(lines, blocks)).module()(x)[0].values[1].tolist() == [*range(1, 10)]


def without_checks(function, *example):
    lines, blocks = parts(saved(export(function, example)))
    set_all("statements", lambda own: [x for x in own if "check" not in x])(lines)
    return loaded(assembled(lines, blocks)).module()


def test_indices_without_a_check_are_clamped():
    table, wild = flow.tensor([1.0, 2, 3]), flow.tensor([-(2**60), 1, 2**60])
    assert without_checks(lambda x, i: x.gather(0, i), table, wild * 0)(table, wild).tolist() == [
        1,
        2,
        3,
    ]
    scatter = without_checks(lambda x, i: x.scatter_add(0, i, x), table, wild * 0)
    assert scatter(table, wild).tolist() == [2, 4, 6]
    greatest = without_checks(lambda x, i: x.scatter_reduce(0, i, x * 5, "amax"), table, wild * 0)
    assert greatest(table, wild).tolist() == [5, 10, 15]


def test_a_routine_stops_before_it_leaves_an_array():
    table, rank = -flow.arange(200.0), flow.tensor([2])
    module = without_checks(lambda x, k: _kth_index(x, 0, k), table, rank)
    assert module(table, rank).tolist() == [197]
    for wild in (400, -1, 2**62, -(2**63)):
        with pytest.raises(ExportError, match="a routine was stopped before it left"):
            module(table, flow.tensor([wild]))


@pytest.mark.parametrize(("op", "expected"), [("quot", [7, -(2**31), 3]), ("shl", [7, 0, 28])])
def test_undefined_integer_ops_get_a_result(op, expected):
    left, right = flow.tensor([7, -(2**31), 7]).int(), flow.tensor([0, -1, 2]).int()
    lines, blocks = parts(saved(export(flow.bitwise_xor, (left, right))))
    set_nodes("xor", lambda x: [op, *x[1:]])(lines)
    assert loaded(assembled(lines, blocks)).module()(left, right).tolist() == expected


def test_mutants_in_the_interpreter():
    count = by_tier(60, 300, 10_000)
    outcomes = fuzzed_programs.fuzz(range(SEED * count, (SEED + 1) * count))
    assert outcomes["ran"] > count / 10 and outcomes["refused by load"] > count / 10


def test_mutants_as_machine_code():
    count = by_tier(1, 4, 200)
    said = python("-m", "tests.fuzzed_programs", SEED * 10**6, count, timeout=1800).stdout
    assert len(said.splitlines()) == count
    assert not FULL or ("then ran" in said and "then stopped in a routine" in said)
