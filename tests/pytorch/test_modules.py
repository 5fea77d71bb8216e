"""Modules beside PyTorch's: their state, results, gradients and hooks."""

import copy
import pickle
from collections import OrderedDict

import numpy as np
import pytest
import torch

import flowjit as flow
from benchmarks.breadth import example
from tests.pytorch.database import leaves, weighted_sum
from tests.support import some

pytestmark = pytest.mark.mostly_interpreted

IMAGES, SIGNALS, ROWS = (3, 4, 9, 8), (3, 4, 11), (5, 4)
PLAIN = "ReLU ReLU6 LeakyReLU ELU CELU SELU GELU GLU SiLU Mish Hardtanh Hardsigmoid Hardswish"
PLAIN += " Softplus Softsign LogSigmoid Sigmoid Tanh Flatten Identity PReLU"
LAYERS = [
    *((f"{name}()", IMAGES) for name in PLAIN.split()),
    *((f"{name}Loss(reduction='sum')", ROWS, ROWS) for name in ("L1", "MSE", "SmoothL1", "Huber")),
    ("Softmax(1)", ROWS),
    ("LogSoftmax(dim=0)", ROWS),
    ("Unflatten(1, (2, 2))", ROWS),
    ("Linear(11, 5)", SIGNALS),
    ("Conv1d(4, 6, 3, 2, 2, 2, 2, padding_mode='reflect')", SIGNALS),
    ("Conv2d(4, 6, (3, 5), padding='same', padding_mode='circular')", IMAGES),
    ("Conv2d(4, 8, 3, 2, groups=4, bias=False)", IMAGES[1:]),
    ("ConvTranspose1d(4, 6, 4, 3, 1, 2, 2)", SIGNALS),
    ("ConvTranspose2d(4, 3, 3, 2, 1, 1, dilation=2)", IMAGES),
    ("BatchNorm1d(4, momentum=None)", ROWS),
    ("BatchNorm1d(4, affine=False, track_running_stats=False)", SIGNALS),
    ("BatchNorm2d(4, 0.1, 0.3)", IMAGES),
    ("LayerNorm((9, 8))", IMAGES),
    ("LayerNorm(4, bias=False)", ROWS),
    ("RMSNorm(11)", SIGNALS),
    ("GroupNorm(2, 4)", IMAGES),
    ("MaxPool2d(3, 2, 1, 1, True, True)", IMAGES),
    ("MaxPool1d(2)", SIGNALS),
    ("AvgPool2d(3, 2, 1, True, False)", IMAGES),
    ("AdaptiveAvgPool2d((4, None))", IMAGES),
    ("AdaptiveMaxPool1d(4)", SIGNALS),
    ("Upsample(scale_factor=1.5, mode='bilinear')", IMAGES),
    ("MultiheadAttention(4, 2)", (5, 3, 4), (6, 3, 4), (6, 3, 4)),
    ("MultiheadAttention(4, 2, 0, False, True, True, 3, 2, True)", (3, 5, 4), (3, 6, 3), (3, 6, 2)),
    ("MultiheadAttention(4, 1)", ROWS, ROWS, ROWS),
]


def array(x):
    return x.detach().numpy()


def pair(make):
    """The same module in both libraries, in float64, with every parameter at random."""
    theirs, ours = make(torch).double(), make(flow).double()
    assert list(ours.state_dict()) == list(theirs.state_dict())
    torch.manual_seed(0)
    for parameter in theirs.parameters():
        parameter.data.add_(0.05 * torch.randn_like(parameter))
    ours.load_state_dict({name: flow.tensor(array(x)) for name, x in theirs.state_dict().items()})
    return ours, theirs


def outcome(lib, module, arrays, **named):
    inputs = [lib.tensor(x, requires_grad=x.dtype.kind == "f") for x in arrays]
    results = module(*inputs, **{name: lib.tensor(x) for name, x in named.items()})
    weighted_sum(lib, results).backward()
    grads = [x.grad for x in (*inputs, *module.parameters()) if x.requires_grad]
    return [array(x).copy() for x in (*leaves(results), *grads, *module.buffers())]


def assert_alike(ours, theirs, arrays, **named):
    found = outcome(flow, ours, arrays, **named), outcome(torch, theirs, arrays, **named)
    for actual, expected in zip(*found, strict=True):
        np.testing.assert_allclose(actual, expected, 1e-6, 1e-9, strict=True)


@pytest.mark.parametrize("case", LAYERS, ids=lambda case: case[0])
def test_a_layer_in_both_modes(case):
    source, *shapes = case
    ours, theirs = pair(lambda lib: eval(source, vars(lib.nn).copy()))
    rng = np.random.default_rng(0)
    for training in (True, True, False):
        arrays = [3 * rng.standard_normal(shape) for shape in shapes]
        assert_alike(ours.train(training), theirs.train(training), arrays)


@pytest.mark.mostly_interpreted(period=1)
@pytest.mark.parametrize("case", some(LAYERS, 4), ids=lambda case: case[0])
def test_a_compiled_layer(case):
    ours, theirs = pair(lambda lib: eval(case[0], vars(lib.nn).copy()))
    rng = np.random.default_rng(0)
    assert_alike(flow.compile(ours), theirs, [rng.standard_normal(shape) for shape in case[1:]])


@pytest.mark.parametrize("kind", [bool, float])
def test_attention_with_masks(kind):
    rng = np.random.default_rng(0)
    hidden = {
        "key_padding_mask": rng.random((3, 6)) < 0.3,
        "attn_mask": rng.random((6, 5, 6)) < 0.3,
    }
    arrays = [rng.standard_normal((n, 3, 4)) for n in (5, 6, 6)]
    modules = pair(lambda lib: lib.nn.MultiheadAttention(4, 2, add_zero_attn=True))
    assert_alike(*modules, arrays, **{name: x.astype(kind) for name, x in hidden.items()})


def test_an_embedding_and_a_weighted_loss():
    classes = np.array([[0, 2, 2], [4, 1, 2]])
    assert_alike(*pair(lambda lib: lib.nn.Embedding(5, 3, padding_idx=-3)), [classes])
    modules = pair(
        lambda lib: lib.nn.CrossEntropyLoss(lib.arange(5.0), ignore_index=1, label_smoothing=0.2)
    )
    assert_alike(*modules, [np.random.default_rng(0).random((2, 5, 3)), classes])


@pytest.mark.slow(period=2)
@pytest.mark.mostly_interpreted(period=1)
def test_a_resnet_step_is_as_close_to_float64_as_pytorchs():
    rng = np.random.default_rng(0)
    images, labels = rng.standard_normal((3, 3, 96, 64)), rng.integers(0, 1000, 3)
    torch.manual_seed(0)
    start = {k: array(x) for k, x in example("resnet", "torch")["ResNet50"]().state_dict().items()}

    def step(lib, dtype):
        names = example("resnet", lib.__name__)
        model = names["ResNet50"]().to(dtype)
        model.load_state_dict({name: lib.tensor(x) for name, x in start.items()})
        optimizer = lib.optim.SGD(model.parameters(), 0.1, 0.9)
        batch = lib.tensor(images).to(dtype), lib.tensor(labels)
        loss = names["training_step"](model, optimizer, *batch)
        return [array(x) for x in (loss, *(x.grad for x in model.parameters()), *model.buffers())]

    def errors(found):
        pairs = zip(found, exact, strict=True)
        return np.array([np.linalg.norm(x - y) / np.linalg.norm(y) for x, y in pairs])

    exact = step(torch, torch.float64)
    assert errors(step(flow, flow.float64)).max() < 1e-9
    # A ReLU that rounds to the other side of zero changes all gradients before it, in either.
    assert errors(step(flow, flow.float32)).max() <= 4 * errors(step(torch, torch.float32)).max()


def tree(lib):
    nn = lib.nn
    root, shared = nn.Module(), nn.Linear(2, 2)
    root.body = nn.Sequential(OrderedDict(first=shared, second=nn.ReLU(), third=shared))
    root.scale = nn.Parameter(lib.ones(1))
    root.register_buffer("cache", lib.ones(2), persistent=False)
    root.register_buffer("count", lib.ones(2, dtype=lib.int64))
    root.listed = nn.ModuleList([nn.Linear(1, n) for n in (1, 2, 3)])
    del root.listed[0]
    root.listed.insert(1, nn.PReLU())
    root.named = nn.ModuleDict({"z": root.body[1:], "a": nn.LayerNorm(2)})
    root.loose = nn.ParameterDict({"z": nn.Parameter(lib.ones(2)), "a": lib.ones(3)})
    root.more = nn.ParameterList([root.scale, lib.ones(4)])
    return root


@pytest.mark.parametrize(
    "copied", [lambda x: x, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_the_tree_is_walked_in_pytorchs_order(copied):
    def listing(root):
        tensors = [*root.state_dict().items(), *root.named_parameters(), *root.named_buffers()]
        modules = [*root.named_modules(), *root.named_children()]
        described = [(k, type(x).__name__, tuple(x.shape), x.element_size()) for k, x in tensors]
        return described, [name for name, _ in modules]

    assert listing(copied(tree(flow).half())) == listing(tree(torch).half())


def test_a_refused_state_changes_nothing():
    model = flow.nn.Linear(2, 3)
    before = model.weight.tolist()
    with pytest.raises(RuntimeError, match=r"(?s)Unexpected.*'other'.*size mismatch for bias"):
        model.load_state_dict({"weight": flow.ones(3, 2), "bias": flow.ones(1), "other": 1})
    assert model.weight.tolist() == before
    assert model.load_state_dict({"bias": flow.ones(3)}, strict=False) == (["weight"], [])
    with pytest.raises(TypeError, match="Linear.weight"):
        model.weight = flow.ones(3, 2)


def test_a_compiled_module_is_its_original():
    model = flow.nn.BatchNorm1d(2)
    compiled = flow.compile(model).eval()
    compiled.eps = 3.0
    assert not model.training and compiled.weight is model.weight
    assert compiled(flow.ones(1, 2)).tolist() == copy.deepcopy(compiled)(flow.ones(1, 2)).tolist()
    assert compiled(flow.ones(1, 2)).tolist() == [[0.5, 0.5]]


def test_errors_in_constructors_name_the_layer():
    with pytest.raises(ValueError, match="^Conv2d: padding_mode"):
        flow.nn.Conv2d(1, 1, 3, padding_mode="mirror")
    with pytest.raises(ValueError, match="^Embedding.from_pretrained: embeddings"):
        flow.nn.Embedding.from_pretrained(flow.ones(2))
    with pytest.raises(RuntimeError, match="^Linear: in_features .* -1"):
        flow.nn.Linear(-1, 1)


@pytest.mark.parametrize("index", [-5, -4, 3])
def test_a_padding_index_out_of_range(index):
    with pytest.raises(ValueError, match=f"^Embedding: padding_idx {index} is not one of 3 rows"):
        flow.nn.Embedding(3, 2, padding_idx=index)


@pytest.mark.parametrize(
    "source",
    [
        "Embedding(3, 2)",
        "Embedding(3, 2, padding_idx=0)",
        "Embedding(3, 2, -1, 1.5, 1.0, True, True)",
        "Conv1d(2, 4, 3, padding='same', bias=False)",
        "Conv2d(2, 4, 3, 2, 1, 2, 2, padding_mode='reflect')",
        "ConvTranspose2d(1, 2, 3, 2, output_padding=1)",
        "BatchNorm1d(3, momentum=0.3, track_running_stats=False)",
        "LayerNorm(3, elementwise_affine=False)",
        "GroupNorm(1, 2)",
        "PReLU(3)",
    ],
)
def test_a_layer_prints_as_in_pytorch(source):
    ours, theirs = (repr(eval(source, vars(lib.nn).copy())) for lib in (flow, torch))
    assert ours == theirs


def test_hooks():
    def run(lib):
        layer, seen = lib.nn.Tanh(), []
        layer.register_forward_pre_hook(lambda _, args: args[0] * 2)
        layer.register_forward_pre_hook(lambda _, args: args[0] + 1, prepend=True)
        layer.register_forward_hook(lambda _, args, output: output * args[0])
        layer.register_forward_hook(lambda *_: 1 / 0).remove()
        layer.register_full_backward_pre_hook(lambda _, grads: (grads[0] * 3,))
        layer.register_full_backward_hook(lambda _, ins, outs: seen.extend(outs) or (ins[0] + 1,))
        x = lib.tensor([0.25, -1.0], requires_grad=True)
        (result := layer(x)).sum().backward()
        return [array(y) for y in (result, x.grad, *seen)]

    np.testing.assert_allclose(run(flow), run(torch), 1e-6)


@pytest.mark.parametrize(
    "source",
    [
        "xavier_uniform_(x, 2)",
        "xavier_normal_(x)",
        "kaiming_uniform_(x, 0.5)",
        "kaiming_normal_(x, mode='fan_out', nonlinearity='relu')",
        "trunc_normal_(x, 1, 2, -1, 2)",
        "trunc_normal_(x, 0, 1, 1, 3)",
        "orthogonal_(x, 3)",
    ],
)
def test_initial_values_are_distributed_as_in_pytorch(source):
    def quantiles(lib):
        lib.manual_seed(0)
        x = lib.nn.Parameter(lib.empty(300, 100, 4))
        assert eval(source, vars(lib.nn.init) | {"x": x}) is x
        return np.quantile(array(x), [0.02, 0.25, 0.5, 0.75, 0.98])

    expected = quantiles(torch)
    np.testing.assert_allclose(quantiles(flow), expected, atol=0.015 * np.ptp(expected))


@pytest.mark.parametrize("name", ["dropout", "dropout1d", "dropout2d"])
def test_dropout_keeps_the_mean(name):
    flow.manual_seed(0)
    x = flow.ones(100, 200, 2, requires_grad=True)
    result = getattr(flow.nn.functional, name)(x, 0.75)
    result.sum().backward()
    assert result.unique().tolist() == [0, 4] and x.grad.equal(result)
    assert abs(result.mean().item() - 1) < 0.05
    assert result[..., 0].equal(result[..., 1]) == (name != "dropout")


def test_utilities():
    def run(lib):
        utils, params = lib.nn.utils, [lib.nn.Parameter(lib.ones(n, 2)) for n in (1, 3)]
        utils.vector_to_parameters(lib.arange(8.0), params)
        utils.parameters_to_vector(params).square().sum().backward()
        norms = [utils.clip_grad_norm_(params, 5, order) for order in (2, "inf")]
        utils.clip_grad_value_(params, 2)
        padded = utils.rnn.pad_sequence([x.grad for x in params], padding_value=-1)
        left = utils.rnn.pad_sequence(params, True, padding_side="left")
        return [*norms, padded, left, *utils.rnn.unpad_sequence(padded.clone(), lib.tensor([1, 3]))]

    for actual, expected in zip(run(flow), run(torch), strict=True):
        np.testing.assert_allclose(array(actual), array(expected), 1e-6, strict=True)


def test_resetting_batch_norm_keeps_a_buffer_that_the_program_added():
    layer = flow.nn.BatchNorm1d(2)
    layer.register_buffer("mask", flow.full((2,), 3.0))
    layer(flow.tensor([[1.0, 2.0], [5.0, 9.0]]))
    layer.reset_parameters()
    assert [x.tolist() for x in layer.buffers()] == [[0, 0], [1, 1], 0, [3, 3]]
