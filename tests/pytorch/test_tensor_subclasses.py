"""Subclasses of `Tensor`, each written as for PyTorch and run in both libraries."""

import copy

import pytest
import torch

import flowjit as flow

pytestmark = pytest.mark.parametrize("lib", [torch, flow])


def test_ops_keep_the_class_and_the_gradient(lib):
    class Image(lib.Tensor):
        pass

    leaf = lib.ones(2, 3, requires_grad=True)
    x = leaf.as_subclass(Image)
    results = [x + 1, 2 * x, leaf * x, x.T, x[0], lib.cat([leaf, x]), lib.nn.functional.gelu(x)]
    results += [*x.max(1), *x.unbind(), lib.nn.Linear(3, 1)(x), x.detach(), next(iter(x))]
    assert {type(y) for y in results} == {Image} and type(leaf + 1) is lib.Tensor
    assert x.max(1).values.tolist() == [1, 1] and x.contiguous() is x
    (x * x).sum().backward()
    assert leaf.grad.tolist() == [[2] * 3] * 2


def test_a_constructor_of_its_own(lib):
    class Length(lib.Tensor):
        def __new__(cls, data, unit):
            made = super().__new__(cls, data)
            made.unit = unit
            return made

    class Wrapped(lib.Tensor):
        def __new__(cls, data):
            return lib.Tensor._make_subclass(cls, data, True)

    class Tagged(lib.nn.Parameter):
        def __new__(cls, data, tag):
            return super().__new__(cls, data, False)

    x, y, z = Length([1.0, 2.0], "m"), Wrapped(lib.ones(2)), Tagged(lib.ones(2), "a")
    assert (x.unit, (x * 2).tolist(), type(x * 2), copy.copy(x).unit) == ("m", [2, 4], Length, "m")
    assert y.requires_grad and not z.requires_grad and type(z * 2) is lib.Tensor
    with pytest.raises(TypeError):
        x + y


def test_torch_function(lib):
    seen = []

    class Logged(lib.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            seen.append(func)
            return 7 if func is lib.sum else super().__torch_function__(func, types, args, kwargs)

    x = lib.ones(2).as_subclass(Logged)
    assert type(lib.cumsum(x, 0)) is Logged and lib.sum(x) == 7 and seen == [lib.cumsum, lib.sum]


def test_operators_arrive_as_the_methods_that_they_stand_for(lib):
    class Named(lib.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            return func

    x = lib.ones(2).as_subclass(Named)
    found = [x + 1, 2 * x, x / 2, x @ x, -x, x < 1, x % 2, x.__iadd__(1)]
    methods = "add", "mul", "div", "matmul", "neg", "lt", "remainder", "add_"
    assert found == [getattr(lib.Tensor, name) for name in methods]


def test_a_parameter_never_skips_the_torch_function_of_its_data(lib):
    class Seven(lib.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            return 7 if func is lib.sum else super().__torch_function__(func, types, args, kwargs)

    x = lib.ones(2).as_subclass(Seven)
    if lib is torch:
        assert lib.sum(lib.nn.Parameter(x)) == 7
    else:
        with pytest.raises(NotImplementedError, match="Parameter: data is a Seven"):
            lib.nn.Parameter(x)


def test_a_later_base_hears_of_a_subclass(lib):
    class Tagged:
        def __init_subclass__(cls, tag):
            cls.tag = tag

    class Image(lib.Tensor, Tagged, tag="image"): ...

    assert Image.tag == "image"
