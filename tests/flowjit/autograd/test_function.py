"""`autograd.Function`."""

import pytest

import flowjit as flow
from flowjit.autograd import Function, grad, gradcheck, gradgradcheck
from tests.gradients import gradient, leaf

pytestmark = pytest.mark.mostly_interpreted


class ExpAndCount(Function):
    @staticmethod
    def forward(ctx, x, scale):
        result = (x * scale).exp()
        ctx.save_for_backward(result)
        ctx.scale = scale
        return result, (x > 0).sum(), "label"

    @staticmethod
    def backward(ctx, grad, count, label):
        return grad * ctx.saved_tensors[0] * ctx.scale, None


class DoubleInPlace(Function):
    @staticmethod
    def forward(ctx, x):
        ctx.mark_dirty(x)
        return x.mul_(2)

    @staticmethod
    def backward(ctx, grad):
        return grad * 2


class Reverse(Function):
    @staticmethod
    def forward(x):
        return x

    @staticmethod
    def setup_context(ctx, inputs, output):
        pass

    @staticmethod
    def backward(ctx, grad):
        return -grad


def test_functions():
    x = leaf(3)
    for function in (
        lambda x: ExpAndCount.apply(x, 0.5),
        lambda x: (DoubleInPlace.apply((y := x * x)[1:]), y),
    ):
        assert gradcheck(function, x) and gradgradcheck(function, x)
    assert gradient(Reverse.apply, [1.0]) == [-1] and x.is_leaf
    with pytest.raises(flow.autograd.GradcheckError, match="backward gives -1"):
        gradcheck(Reverse.apply, x)


def test_setup_context_gets_defaults_and_keywords_as_inputs():
    class Scale(Function):
        @staticmethod
        def forward(x, factor=2.0):
            return x * factor

        @staticmethod
        def setup_context(ctx, inputs, output):
            _, ctx.factor = inputs

        @staticmethod
        def backward(ctx, grad):
            return grad * ctx.factor, None

    assert gradient(Scale.apply, [1.0]) == [2]
    assert gradient(lambda x: Scale.apply(factor=3.0, x=x), [1.0]) == [3]
    with pytest.raises(TypeError, match="DoubleInPlace.apply: x cannot be passed by keyword"):
        DoubleInPlace.apply(x=leaf(3))


@pytest.mark.parametrize("materialize", [True, False])
def test_a_function_with_unused_and_non_differentiable_results(materialize):
    seen = []

    class Three(Function):
        @staticmethod
        def forward(ctx, x):
            results = x * 2, x * 3, x.sign()
            ctx.mark_non_differentiable(results[2])
            ctx.set_materialize_grads(materialize)
            ctx.save_for_backward(None, x, None)
            return results

        @staticmethod
        def backward(ctx, double, triple, sign):
            seen.extend([triple, *ctx.saved_tensors])
            return double * 2

    x = leaf(2)
    double, _, sign = Three.apply(x)
    assert not sign.requires_grad
    assert grad(double.sum(), x)[0].tolist() == [2, 2]
    unused, before, saved, after = seen
    assert unused.tolist() == [0, 0] if materialize else unused is None
    assert before is after is None and flow.equal(saved, x)


def test_a_result_of_a_function_that_is_its_input_cannot_be_changed():
    x = leaf(3)
    for change in (lambda y: y.mul_(2), lambda y: y[1:].zero_()):
        with pytest.raises(RuntimeError, match="result of Reverse shares memory"):
            change(Reverse.apply(x))
    assert x.tolist() == leaf(3).tolist()
    result = Reverse.apply(source := x * 1)
    source.mul_(2)
    with pytest.raises(RuntimeError, match="that has been changed in place"):
        result.sum()


def test_a_dirty_tensor_counts_as_written():
    class Behind(DoubleInPlace):
        @staticmethod
        def forward(ctx, x):
            ctx.mark_dirty(x)
            x.detach().numpy()[:] *= 2
            return x

    Behind.apply(y := leaf(2).exp())
    with pytest.raises(RuntimeError, match="inplace"):
        y.sum().backward()
