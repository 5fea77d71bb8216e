"""What `export` takes, what it refuses, and that it leaves the model as it was."""

import copy
import functools
import itertools
import math
import random
from collections import namedtuple

import numpy as np
import pytest

import flowjit as flow
from flowjit import nn
from flowjit.export import Dim, ExportError, export
from tests.exported import (
    assert_like_eager,
    assert_same,
    compiles_nothing,  # noqa: F401
    numbers,
)

F = nn.functional
Pair = namedtuple("Pair", "left right")
N = Dim("n")
CALLS = 0


def dynamic(function, example=4):
    return export(function, (numbers(example),), dynamic_shapes=[{0: N}])


def module(forward, **attributes):
    """A model with these attributes, of which the tensors are buffers."""
    made = type("Model", (nn.Module,), {"forward": forward})()
    for name, x in attributes.items():
        made.register_buffer(name, x) if isinstance(x, flow.Tensor) else setattr(made, name, x)
    return made


def test_nested_arguments_keywords_and_results():
    def function(batch, pair, *, scale, mode):
        total = (batch["x"] + batch["more"][0]) * scale
        return {"total": total, "rest": [Pair(pair.left.sum(), None), mode, len(total) + 1]}

    def given(n):
        return {"x": numbers(n), "more": [numbers(n) + 1]}, Pair(numbers(2), 3)

    shapes = {"batch": {"x": (N,), "more": [{0: N}]}}
    run = export(function, given(4), {"scale": 0.5, "mode": "a"}, dynamic_shapes=shapes).module()
    found, x = run(*given(7), mode="a", scale=0.5), numbers(7).numpy()
    assert_same(found, {"total": x + 0.5, "rest": [(numbers(2).numpy().sum(), None), "a", 8]})
    assert found["rest"][0]._fields == Pair._fields
    with pytest.raises(ValueError, match=r"scale must be 0\.5, as it was at export, not 2"):
        run(*given(7), mode="a", scale=2)


def test_results_are_new_tensors_even_if_the_function_returns_views():
    model = module(lambda self, x: (x, x[1:], self.table, (y := x + 1), y), table=numbers(3))
    run = export(model, (x := numbers(4),)).module()
    for result in run(x):
        result.fill_(99)
    assert_same(run(x), model(numbers(4)))


def test_a_buffer_that_is_written_in_place_is_the_programs_own():
    def forward(self, x):
        self.cache[self.position] = x.sum()
        self.position.add_(1)
        return self.cache.cumsum(0)[self.position - 1] + x

    model = module(forward, cache=flow.zeros(3), position=flow.tensor(0))
    run, total = dynamic(model).module(), 0
    assert model.position.item() == 0 and not model.cache.any()
    for n in (2, 5, 1):
        total += (x := numbers(n).numpy()).sum()
        assert_same(run(x), x + total)
    with pytest.raises(IndexError, match="index 3 is out of bounds for dimension 0 with size 3"):
        run(x)


def test_training_mode_draws_and_counts_as_eager_mode_does():
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(0.5), nn.Dropout(0.25))
    before, seed = copy.deepcopy(model.state_dict()), flow.get_rng_state()
    program = export(model, (numbers(4, 3),), dynamic_shapes=[{0: N}])
    assert flow.equal(flow.get_rng_state(), seed)
    assert_same(model.state_dict(), before, 0)
    for n in (6, 2, 9):
        assert assert_like_eager(program, model, numbers(n, 3))
    assert not assert_like_eager(program, model, numbers(1, 3))
    assert program.state == {f"1.{name}" for name, _ in model[1].named_buffers()}
    for name in program.state:
        assert_same(program.state_dict[name], model.state_dict()[name])


def test_tied_weights_are_stored_once():
    model = nn.Sequential(nn.Embedding(9, 4), nn.Linear(4, 9, bias=False))
    model[1].weight = model[0].weight
    program = export(model, (flow.arange(3),), dynamic_shapes=[{0: N}])
    assert list(program.state_dict) == ["0.weight"]
    table = model[0].weight.detach().numpy()
    assert_same(program.module()(flow.tensor([8, 0])), table[[8, 0]] @ table.T)


def test_a_cache_that_the_first_call_fills_is_left_empty():
    def forward(self, x):
        if self.mask is None or len(self.mask) < len(x):
            self.mask = flow.ones(max(len(x), 6), max(len(x), 6)).tril()
        self.last = result = self.mask[: len(x), : len(x)] @ x
        return result

    program = dynamic(model := module(forward, mask=None))
    assert model.mask is None and not hasattr(model, "last")
    for n in (0, 1, 3, 6, 11):
        assert_same(program.module()(numbers(n)), numbers(n).numpy().cumsum())


def test_a_constant_that_numpy_changes_is_read_at_each_use():
    def function(x):
        shared, made = flow.from_numpy(array := np.zeros(1, np.float32)), flow.ones(1)
        view, first = made.numpy(), x + shared + made
        array += 1
        view += 2
        return first, x + shared + made

    x = numbers(5).numpy()
    assert_same(dynamic(function).module()(x), (x + 1, x + 4))


def counts(self, x):
    self.calls += 1
    return x * 2 if self.calls > 100 else x


def counts_in_a_global(self, x):
    global CALLS
    CALLS += 1
    return x


def counts_in_numpy(self, x):
    self.array += 1
    return x


def counts_at_one_size(self, x):
    self.calls += len(x) == 1
    return x + self.calls


def keeps_a_history(self, x):
    self.history.append(0)
    return x


def assigns_a_count(self, x):
    self.buffer = self.buffer + 1
    return x * 2 if self.buffer.item() > 100 else x


def assigns_a_result(self, x):
    self.buffer = self.buffer + x.sum()
    return x


def stores_for_another_size(self, x):
    if len(x) > 1:
        self.buffer = x.sum()
    return x + self.buffer


def has_a_first_call(self, x):
    first, self.calls = not self.calls, 1
    return x * 2 if first else x


def reads_what_it_writes(self, x):
    result = x * 2 if (self.buffer + 1).item() > 100 else x
    self.buffer.add_(1)
    return result


def reads_what_another_size_writes(self, x):
    return x + self.buffer.add_(1) if len(x) == 1 else x * self.buffer.item()


def caches_what_it_writes(self, x):
    self.cached = self.buffer * 2 if self.cached is None else self.cached
    self.buffer.add_(1)
    return x + self.cached


def writes_through_numpy(self, x):
    self.buffer.numpy()[...] += 1
    return x + self.buffer


STATEFUL = {
    counts: "changes `calls` at each call",
    counts_in_a_global: "changes `CALLS` at each call",
    counts_in_numpy: "changes `array` at each call",
    counts_at_one_size: "changes `calls` at each call",
    keeps_a_history: "changes a variable or a container at each call",
    assigns_a_count: "changes `buffer` at each call",
    assigns_a_result: "reads a tensor that an earlier call stored",
    stores_for_another_size: "reads buffer, and also assigns a new tensor to it",
    has_a_first_call: "does something else in its second call",
    reads_what_it_writes: "needs the values of a tensor",
    reads_what_another_size_writes: "needs the values of a tensor",
    caches_what_it_writes: "reads a tensor that an earlier call stored",
    writes_through_numpy: "writes to one of the model's tensors through NumPy",
    (lambda self, x: x * 2 if next(self.counter) > 99 else x): "advances an iterator",
    (lambda self, x: x * 2 if random.random() < 1e-9 else x): "Python's or NumPy's random",
    (lambda self, x: x * 2 if np.random.rand() < 1e-9 else x): "Python's or NumPy's random",
    (lambda self, x: x + flow.rand(1, generator=flow.Generator())): "a generator of its own",
}


@pytest.mark.parametrize("forward", STATEFUL)
def test_python_state_is_refused_and_put_back(forward):
    plain = {"calls": 0, "history": [], "cached": None}
    model = module(forward, **copy.deepcopy(plain), buffer=flow.tensor(0.0), array=np.zeros(1))
    model.counter = itertools.count()
    buffer, state = model.buffer, random.getstate()
    with pytest.raises(ExportError, match=STATEFUL[forward]):
        dynamic(model)
    assert {name: getattr(model, name) for name in plain} == plain and not CALLS
    assert model.buffer is buffer and buffer.item() == model.array[0] == 0
    assert random.getstate() == state and "len" not in globals() and math.sqrt.__module__ == "math"


@pytest.mark.parametrize(
    "function",
    [
        lambda x, cache: cache.append(x),
        lambda x, cache: cache.__setitem__(0, flow.cat([cache[0], x])),
        lambda x, cache: cache[0].unsqueeze_(0),
    ],
)
def test_a_change_to_an_argument_that_the_caller_would_miss_is_refused(function):
    with pytest.raises(ExportError, match="changes its argument cache"):
        export(function, (numbers(2), [numbers(3)]))


@pytest.mark.parametrize("imports", ["", "import flowjit"])
def test_an_installed_module_has_state_only_if_it_uses_flowjit(imports, tmp_path, monkeypatch):
    """Another library's counters, such as a logger's or a timer's, are not the model's state."""
    name = f"installed{len(imports)}"
    text = f"{imports}\nCALLS = 0\ndef tick():\n    global CALLS\n    CALLS += 1\n"
    (tmp_path / f"{name}.py").write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("site.getusersitepackages", lambda: str(tmp_path))
    tick = __import__(name).tick
    if imports:
        with pytest.raises(ExportError, match="changes `CALLS` at each call"):
            dynamic(lambda x: (tick(), x * 2)[1])
    else:
        assert dynamic(lambda x: (tick(), x * 2)[1]).module()(flow.ones(3)).tolist() == [2] * 3


def test_a_count_in_a_closure_is_refused():
    calls = 0

    def function(x):
        nonlocal calls
        calls += 1
        return x

    with pytest.raises(ExportError, match="changes a variable or a container at each call"):
        dynamic(function)
    assert calls == 0


def test_a_write_that_depends_on_the_inputs_strides_is_refused():
    with pytest.raises(ExportError, match="writes to x only if that is contiguous"):
        export(lambda x: x.reshape(-1).relu_(), (numbers(2, 3),))
    export(lambda x: x.view(-1).relu_(), (numbers(2, 3),)).module()(x := numbers(2, 3))
    assert_same(x, numbers(2, 3).numpy().clip(0))


def test_a_gradient_inside_the_function():
    def function(x):
        with flow.enable_grad():
            return flow.autograd.grad((x.requires_grad_()[1:].sin() * x[:-1]).mean(), x)[0]

    program = dynamic(function)
    for n in (2, 3, 8):
        x = numbers(n).numpy()
        expected = np.pad(np.sin(x[1:]), (0, 1)) + np.pad(np.cos(x[1:]) * x[:-1], (1, 0))
        assert_same(program.module()(x), expected / (n - 1))


def test_sizes_that_only_the_exporter_tries_give_no_warning(recwarn):
    dynamic(lambda x: x.var())
    assert not recwarn


@functools.cache
def cached_range(n):
    return flow.arange(n)


def writes_to_a_picked_row(x):
    x[:, None][x.argmax()].zero_()


def reads_a_picked_element_late(x):
    picked = x[x.argmax()]
    x.zero_()
    return picked + 1


def swallows_errors(x):
    try:
        return x * x.sum().item()
    except Exception:
        return x


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x if x.sum() > 0 else -x, "needs the values of a tensor"),
        (lambda x: x.item() if len(x) == 1 else x, "at n=1 in x, lambda needs the values"),
        (lambda x: x[x > 0], "needs the values of a tensor, in getitem"),
        (lambda x: x.unique(), "needs the values of a tensor, in unique"),
        (lambda x: flow.linalg.svd(x[None]), r"calls linalg\.svd"),
        (lambda x: sum(x[k] for k in range(len(x))), "n cannot vary, since this line needs it"),
        (lambda x: x * float(len(x)), "n cannot vary"),
        (lambda x: x * np.sqrt(len(x)), "n cannot vary"),
        (lambda x: x.view(2, 2), r"n cannot vary, since at n=\d in x, lambda raises InvalidError"),
        (lambda x: x + cached_range(len(x)), "as the key of a dict, a set or a cache"),
        (writes_to_a_picked_row, r"writes to x\[i\]"),
        (reads_a_picked_element_late, "after a write to x"),
        (swallows_errors, "needs the values of a tensor"),
    ],
)
def test_a_refusal_quotes_the_users_line(function, message):
    with pytest.raises(ExportError, match=message) as raised:
        dynamic(function)
    assert f'File "{__file__}", line' in str(raised.value)


@pytest.mark.parametrize(
    "function", [lambda x: x * (type(len(x)) is int), lambda x: (x, f"length {len(x)}")]
)
def test_what_tells_a_symbol_from_an_int_is_refused(function):
    with pytest.raises(ExportError, match="a size that may vary is not quite an int"):
        dynamic(function)


def test_an_error_at_the_example_is_raised_as_it_is():
    with pytest.raises(RuntimeError, match=r"add: shapes \[4\] and \[3\] do not broadcast"):
        dynamic(lambda x: x + flow.ones(3))


def test_a_single_position_in_a_tensor_is_gathered():
    def function(x):
        y = x.clone()
        y[:, x[0].argmin()] = x[x[:, 0].argmax(), x[0].argmax()]
        return y[-x[:, 0].argmin()], flow.full((2,), x.amax()), x.long().fill_(x[0, 0])

    program = export(function, (numbers(3, 4),), dynamic_shapes=[(N, Dim("m"))])
    for shape in ((5, 2), (1, 1), (4, 4)):
        y = (x := numbers(*shape).numpy()).copy()
        y[:, x[0].argmin()] = x[x[:, 0].argmax(), x[0].argmax()]
        expected = y[-x[:, 0].argmin()], np.full(2, x.max()), np.full(shape, int(x[0, 0]))
        assert_same(program.module()(x), expected)


@pytest.mark.parametrize(
    ("function", "bad", "message"),
    [
        (lambda x: F.binary_cross_entropy(x, x * 0), 1.5, "cross_entropy: input must be from 0"),
        (lambda x: flow.bernoulli(x), -0.5, "bernoulli: p must be from 0 to 1"),
        (lambda x: flow.normal(x, x), -1.0, "normal: std must be 0 or positive"),
        (lambda x: flow.multinomial(x, 1), math.inf, "multinomial: each row of input must be"),
        (lambda x: x.quantile(x[0]), 2.0, "quantile: q must be from 0 to 1"),
        (lambda x: x.masked_scatter(x > 0.4, x[:2]), 1.0, "masked_scatter: mask names"),
        (lambda x: x.repeat_interleave((x * 2).long(), output_size=2), 1.0, "repeat_interleave: "),
        (lambda x: x.char().fill_(x[0]), 128.0, "cannot be converted to int8 without overflow"),
        (lambda x: flow.full_like(x.half(), x[0]), 1e5, "cannot be converted to float16"),
    ],
)
def test_a_check_of_values_runs_with_the_program(function, bad, message):
    program = export(function, (flow.ones(3),))
    assert assert_like_eager(program, function, flow.tensor([0.25, 0.5, 0.75]))
    for call in (function, program.module()):
        with pytest.raises(flow.errors.InvalidError, match=message):
            call(flow.tensor([bad, 0.5, 0.75]))


def test_a_constant_mask_has_a_static_count():
    mask = flow.tensor([[True, False, True], [False, False, True]])
    program = export(lambda x: x[mask], (numbers(2, 3, 4),), dynamic_shapes=[{2: N}])
    x = numbers(2, 3, 7).numpy()
    assert_same(program.module()(x), x[mask.numpy()])
    assert_same(export(lambda x: x[mask], (x[..., 0],)).module()(x[..., 1]), x[mask.numpy(), 1])


def test_is_exporting():
    def function(x):
        return x + flow.compiler.is_exporting()

    assert_same(dynamic(function).module()(numbers(2)), function(numbers(2)) + 1)
