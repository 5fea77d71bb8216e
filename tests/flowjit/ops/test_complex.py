"""Complex tensors against NumPy: in machine code, under each transform, and in storage."""

import copy
import io
import pickle
from itertools import product

import numpy as np
import pytest

import flowjit as flow
from flowjit.autograd import gradcheck, gradgradcheck
from tests.support import assert_same, matrix

NAMES = ["complex64", "complex128"]


def numbers(*shape, name="complex128", seed=0):
    rng = np.random.default_rng(seed)
    return (rng.normal(size=shape) + 1j * rng.normal(size=shape)).astype(name)


def assert_close(own, wanted, ulps=16):
    own, wanted = own.detach().cpu().numpy(), np.asarray(wanted)
    assert own.dtype == wanted.dtype
    tolerance = ulps * np.finfo(own.dtype).eps
    np.testing.assert_allclose(own, wanted, rtol=tolerance, atol=tolerance * abs(wanted).max())


def in_place(lib, z, w):
    z = z * 2
    z *= w
    z.imag[...] = w.real
    z[1:] += z[:-1]
    z[0, 0] = 1j
    return z


PROGRAMS = {
    "arithmetic": lambda lib, z, w: (z * w.conj() - 2j) / w + z.real,
    "functions": lambda lib, z, w: lib.exp(z) + lib.sqrt(w) * abs(z),
    "matmul": lambda lib, z, w: z @ w.T,
    "reductions": lambda lib, z, w: z.sum(0) + w.prod(0) + z.cumsum(1)[1],
    "movement": lambda lib, z, w: lib.concatenate([lib.where(z.real > 0, z, w)[[2, 0]], w]).T,
    "in_place": in_place,
}


def check(program, name, device="cpu", wrap=lambda f: f):
    z, w = numbers(5, 19, name=name), numbers(5, 19, name=name, seed=1)
    found = wrap(PROGRAMS[program])(flow, *(flow.tensor(x, device=device) for x in (z, w)))
    assert_close(found, PROGRAMS[program](np, z, w))


@pytest.mark.mostly_interpreted
@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("program", PROGRAMS)
def test_programs(program, name):
    check(program, name)


@pytest.mark.parametrize(
    ("program", "name", "compiled"), matrix(PROGRAMS, NAMES, [False, True], take=2)
)
def test_machine_code(program, name, compiled):
    check(program, name, wrap=flow.compile if compiled else lambda f: f)


@pytest.mark.slow(period=2)
@pytest.mark.parametrize("compiled", [False, True])
def test_plans_at_new_sizes_and_with_overlap(compiled):
    def function(z):
        z[1:] *= z[:-1]
        return z * z.real[::-1] + 0.5j

    for size in [*range(40), 1000, 70001, 3]:
        array = numbers(size, name="complex64")
        z = flow.tensor(array)
        found, wanted = (flow.compile(function) if compiled else function)(z), function(array)
        np.testing.assert_allclose(found.numpy(), wanted, 1e-5, 1e-6)
        np.testing.assert_allclose(z.numpy(), array, 1e-5, 1e-6)


@pytest.mark.mostly_interpreted
@pytest.mark.parametrize("program", PROGRAMS)
def test_vmap(program):
    z, w, function = numbers(2, 3, 4), numbers(2, 3, 4, seed=1), PROGRAMS[program]
    found = flow.vmap(lambda *x: function(flow, *x))(flow.tensor(z), flow.tensor(w))
    assert_close(found, [function(np, *x) for x in zip(z, w, strict=True)])


@pytest.mark.mostly_interpreted
@pytest.mark.parametrize("program", PROGRAMS)
def test_gradients_against_finite_differences(program):
    given = [flow.tensor(numbers(3, 1, seed=k), requires_grad=True) for k in range(2)]
    assert gradcheck(lambda *x: PROGRAMS[program](flow, *x), given)
    if program == "in_place":
        assert gradgradcheck(lambda *x: in_place(flow, *x), given)


@pytest.mark.mostly_interpreted
def test_a_write_reaches_the_gradient_of_every_view():
    def function(z, x):
        pairs = flow.stack([x, x * x], -1)
        whole, plain = flow.view_as_complex(pairs), flow.zeros(2, 2, dtype=flow.cdouble)
        part, row = whole.imag, plain[1]
        whole[1] = z[0]
        plain.real.add_(part).mul_(x)
        return pairs, part, row

    z, x = flow.tensor(numbers(2)), flow.tensor([0.5, -2.0], dtype=flow.float64)
    assert gradcheck(function, (z.requires_grad_(), x.requires_grad_()))


FUNCTIONS = "exp log sqrt sin cos tan sinh cosh tanh arcsin arccos arctan arcsinh arccosh arctanh"


@pytest.mark.mostly_interpreted
@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("function", FUNCTIONS.split())
def test_functions_on_their_cuts_and_at_extremes(function, name):
    sizes = [0.0, 1e-30, 1e-5, 0.5, 1.0, 1.0001, 2.0, 30.0]
    sizes += [1e10, 1e30, 3e38] if function[0] in "al" or function == "sqrt" else []
    parts = [*sizes, *(-x for x in sizes)]
    z = np.array([complex(*x) for x in product(parts, parts)], name)
    with np.errstate(all="ignore"):
        wanted = getattr(np, function)(z.astype(np.complex128)).astype(name)
    own, tolerance = getattr(flow, function)(flow.tensor(z)).numpy(), 8 * np.finfo(name).eps
    finite = np.isfinite(wanted)
    assert (np.isfinite(own) == finite).all()
    np.testing.assert_allclose(own[finite], wanted[finite], tolerance, np.finfo(name).tiny)


def spectrum(x):
    return (flow.view_as_complex(x) * flow.tensor([1j, 2, 3 - 1j]) + 1j).exp().abs().sum(0)


def test_a_program_that_is_complex_inside_can_be_exported(tmp_path):
    x = numbers(4, 3, name="complex64")
    pairs = flow.view_as_real(flow.tensor(x))
    flow.export.save(flow.export.export(spectrum, (pairs,)), tmp_path / "program")
    wanted = abs(np.exp(x * np.complex64([1j, 2, 3 - 1j]) + 1j)).sum(0)
    assert_close(flow.export.load(tmp_path / "program").module()(pairs), wanted)
    with pytest.raises(RuntimeError, match="returns a complex tensor"):
        flow.export.export(lambda x: x * 1j, (pairs,))
    with pytest.raises(RuntimeError, match="takes the complex tensor"):
        flow.export.export(lambda z: z.abs(), (flow.tensor(x),))


def test_a_dump_has_only_reals():
    text = str(flow.dump(lambda z: (z * 2j).abs(), flow.tensor(numbers(4, name="complex64"))))
    assert "f32[4, 2]" in text and "c64" not in text


@pytest.mark.mostly_interpreted
@pytest.mark.parametrize("name", NAMES)
def test_storage(name):
    array = numbers(3, 4, name=name)
    z = flow.tensor(array)
    given = {"z": z, "imag": z.imag, "row": z[1], "alone": z.clone().T, "one": z[0, 0].clone()}
    given |= {"empty": z[:0].clone(), "weight": flow.nn.Parameter(z.clone())}
    flow.save(given, file := io.BytesIO())
    loaded = flow.load(io.BytesIO(file.getvalue()))
    for found in (loaded, pickle.loads(pickle.dumps(given)), copy.deepcopy(given)):
        assert found["weight"].requires_grad
        for key, x in given.items():
            assert_same(found[key].detach(), x.detach().numpy())
    loaded["z"].zero_()
    assert not loaded["imag"].any() and not loaded["row"].any()
    assert_same(flow.from_dlpack(np.from_dlpack(z.T)), array.T)
    assert z.tolist() == array.tolist() and z[0, 1].item() == complex(z[0, 1]) == array[0, 1]


@pytest.mark.mostly_interpreted
@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda z: z < z, NotImplementedError, "lt: not defined for complex64"),
        (lambda z: z.sort(), NotImplementedError, "sort: not defined for complex64"),
        (lambda z: z.max(), NotImplementedError, "not defined for complex64"),
        (lambda z: z.real.mul_(1j), RuntimeError, "cannot be written to a float32"),
        (lambda z: z.real.fill_(1j), RuntimeError, "fill_: value 1j cannot be converted"),
        (lambda z: z.real.__setitem__([0], 1j), RuntimeError, "cannot be converted"),
        (lambda z: z.real.add(1, alpha=1j), RuntimeError, "alpha"),
        (lambda z: flow.autograd.functional.jacobian(flow.exp, z), RuntimeError, "view_as_real"),
        (lambda z: z.real.imag, RuntimeError, "imag: input must be a complex tensor"),
        (lambda z: float(z[0]), RuntimeError, "cannot be converted"),
        (lambda z: z.requires_grad_().sum().backward(), RuntimeError, "real scalar outputs"),
        (lambda z: flow.view_as_complex(z.real), RuntimeError, "the last stride must be 1"),
        (lambda z: flow.view_as_complex(flow.ones(3)[1:]), RuntimeError, "storage offset"),
        (lambda z: flow.complex(z.real, z.real.double()), RuntimeError, "must be the same"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call(flow.tensor([1j, 2]))


@pytest.mark.mostly_interpreted
def test_a_cast_to_a_real_dtype_warns():
    z = flow.tensor([1 + 2j])
    for cast in (z.float, lambda: z.to(flow.int64), lambda: flow.zeros(1).copy_(z)):
        with pytest.warns(UserWarning, match="discards the imaginary part"):
            assert cast().tolist() == [1]
