"""The layers that are composed of other ops, lazy layers and parametrizations, beside PyTorch's."""

import copy
import pickle
from importlib import import_module

import numpy as np
import pytest
import torch

import flowjit as flow
from flowjit import nn
from flowjit.nn import functional as F
from tests.pytorch.database import builtin_type, leaves, weighted_sum
from tests.pytorch.test_modules import LAYERS, array, assert_alike, pair
from tests.support import some

pytestmark = [pytest.mark.mostly_interpreted, pytest.mark.filterwarnings("ignore")]

ROWS, SIGNALS, IMAGES, VOLUMES = (5, 4), (3, 4, 7), (2, 4, 6, 4), (2, 4, 5, 4, 6)
SHAPES = {1: SIGNALS, 2: IMAGES, 3: VOLUMES}
EACH_RANK = [
    "CircularPad{}d(2)", "ConstantPad{}d(1, 3.5)", "ReflectionPad{}d(2)", "ReplicationPad{}d(1)",
    "ZeroPad{}d((1, -1))", "InstanceNorm{}d(4)", "InstanceNorm{}d(4, 0.1, 0.3, True, True)",
    "LPPool{}d(2, 3, 2, True)", "BatchNorm{}d(4)",
]  # fmt: skip
CAUSAL = "tgt_mask=nn.Transformer.generate_square_subsequent_mask(3, dtype=x.dtype)"
HIDDEN = "lib.tensor([[False] * 4, [False, False, True, True]])"
SIGNS, CLASSES = "lib.tensor([1, -1, -1, 1, 1])", "lib.tensor([3, 0, 1, 3, 2])"
BAGS = "lib.tensor([1, 2, 2, 0, 4, 1]), lib.tensor([0, 0, 3, 4])"
# The module, its call, and the shapes of x, y and z.
CASES = [
    *((x.format(rank), "m(x)", shape) for x in EACH_RANK for rank, shape in SHAPES.items()),
    *((f"{x}()", "m(x)", IMAGES) for x in ("Hardshrink", "Softshrink", "Tanhshrink", "Softmax2d")),
    *((x, "m(x)", IMAGES) for x in ("Threshold(0.1, 2)", "Softmin(1)", "Unfold(2, 2, 1, 2)")),
    *((f"{x}(2)", "m(x)", IMAGES) for x in ("PixelShuffle", "PixelUnshuffle", "ChannelShuffle")),
    *((f"{x}(3)", "m(x)", IMAGES) for x in ("LocalResponseNorm", "UpsamplingBilinear2d")),
    ("UpsamplingNearest2d(scale_factor=2)", "m(x)", IMAGES),
    ("Upsample(scale_factor=(2, 1, 1.5), mode='trilinear')", "m(x)", VOLUMES),
    *((f"{x}Pool3d(2)", "m(x)", VOLUMES) for x in ("Max", "Avg", "AdaptiveMax", "AdaptiveAvg")),
    *((f"{x}(0.0)", "m(x)", VOLUMES) for x in ("Dropout3d", "AlphaDropout", "FeatureAlphaDropout")),
    ("RReLU(0.25, 0.25)", "m(x)", ROWS),
    ("Conv3d(4, 6, (2, 3, 2), 2, 1, groups=2, padding_mode='replicate')", "m(x)", VOLUMES),
    ("ConvTranspose3d(4, 2, 2, 2)", "m(x, (10, 9, 12))", VOLUMES),
    ("InstanceNorm1d(5, affine=True)", "m(x)", ROWS),
    ("MaxUnpool2d(2)", "m(*nn.MaxPool2d(2, return_indices=True)(x), (7, 4))", (2, 3, 6, 4)),
    ("Fold((4, 5), (2, 3), (2, 1), 1, (1, 2))", "m(x)", (2, 12, 12)),
    ("Bilinear(4, 7, 2)", "m(x, y)", (3, 4), (3, 7)),
    ("EmbeddingBag(5, 3)", f"m({BAGS})"),
    ("EmbeddingBag(5, 3, mode='max', padding_idx=4)", f"m({BAGS})"),
    ("EmbeddingBag(5, 3, mode='sum')", f"m({BAGS}, x)", (6,)),
    ("AdaptiveLogSoftmaxWithLoss(4, 5, [1, 3], 2)", f"m(x, {CLASSES}), m.log_prob(x)", ROWS),
    (
        "CTCLoss(1)",
        "m(x.log_softmax(2), lib.tensor([2, 2, 0, 3]), (6, 4, 2), (3, 1, 0))",
        (6, 3, 4),
    ),
    (
        "CTCLoss(0, 'none', True)",
        "m(x.log_softmax(2), lib.ones(2, 2).long(), (2, 3), (2, 2))",
        (3, 2, 2),
    ),
    ("PoissonNLLLoss(full=True)", "m(x, y.detach().abs() * 2)", ROWS, ROWS),
    ("GaussianNLLLoss(full=True, eps=0.3)", "m(x, y, z.abs())", ROWS, ROWS, (5,)),
    ("CosineEmbeddingLoss(-0.2)", f"m(x, y, {SIGNS})", ROWS, ROWS),
    ("HingeEmbeddingLoss()", f"m(x, {SIGNS})", (5,)),
    ("SoftMarginLoss()", f"m(x, {SIGNS}.double())", (5,)),
    ("MarginRankingLoss(0.5, reduction='sum')", f"m(x, y, {SIGNS})", (5,), (5,)),
    ("MultiMarginLoss(2)", f"m(x, {CLASSES})", ROWS),
    ("MultiLabelMarginLoss()", "m(x, lib.tensor([[3, 0, -1, 1], [2, 2, 1, -1]]))", (2, 4)),
    ("MultiLabelSoftMarginLoss()", "m(x, (y > 0).double())", ROWS, ROWS),
    ("TripletMarginLoss(swap=True)", "m(x, y, z)", ROWS, ROWS, ROWS),
    (
        "TripletMarginWithDistanceLoss(distance_function=CosineSimilarity())",
        "m(x, y, z)",
        *[ROWS] * 3,
    ),
    ("TransformerEncoderLayer(4, 2, 6, 0.0, 'gelu', norm_first=True)", "m(x)", ROWS),
    ("TransformerDecoderLayer(4, 1, 6, 0.0, bias=False)", "m(x, y)", (3, 2, 4), (4, 2, 4)),
    (
        "Transformer(4, 2, 2, 2, 6, 0.0, batch_first=True)",
        f"m(x, y, {CAUSAL}, src_key_padding_mask={HIDDEN}, memory_key_padding_mask={HIDDEN})",
        (2, 4, 4),
        (2, 3, 4),
    ),
    ("utils.weight_norm(Conv1d(4, 3, 2))", "m(x)", SIGNALS),
    ("utils.weight_norm(LSTM(4, 3), 'weight_hh_l0', None)", "m(x)", ROWS),
    ("utils.spectral_norm(ConvTranspose1d(4, 3, 2))", "m(x), m(x)", SIGNALS),
    ("utils.parametrizations.weight_norm(Linear(4, 3), dim=1)", "m(x)", ROWS),
    (
        "utils.parametrizations.spectral_norm(Conv1d(4, 3, 2), n_power_iterations=2)",
        "m(x), m(x)",
        SIGNALS,
    ),
    *(
        (f"utils.parametrizations.orthogonal(Linear(4, {x}))", "m(x)", ROWS)
        for x in ("4", "6", "2")
    ),
    ("utils.parametrizations.orthogonal(Linear(4, 3), 'weight', 'cayley')", "m(x)", ROWS),
]


def fractional(rank):
    samples = f"_random_samples=lib.linspace(0, 0.99, {8 * rank}).double().view(2, 4, {rank})"
    return f"nn.FractionalMaxPool{rank}d(2, {(3, 2, 3)[:rank]}, None, True, {samples})(x)"


CASES += [("Identity()", fractional(rank), SHAPES[rank]) for rank in (2, 3)]
FORWARD = """nn.functional.multi_head_attention_forward(
    x, y, y, 4, 2, m.in_proj_weight, m.in_proj_bias, None, None, True, 0.0,
    *m.out_proj.parameters(), static_v=z, average_attn_weights=False)"""
CASES += [("MultiheadAttention(4, 2)", FORWARD, (3, 2, 4), (5, 2, 4), (4, 5, 2))]


def build(source):
    return pair(lambda lib: eval(source, vars(lib.nn).copy()))


def outcome(lib, module, call, shapes):
    rng = np.random.default_rng(0)
    inputs = [lib.tensor(rng.standard_normal(shape), requires_grad=True) for shape in shapes]
    names = {"m": module, "lib": lib, "nn": lib.nn} | dict(zip("xyz", inputs, strict=False))
    results, wanted = leaves(eval(call, names)), [*inputs, *module.parameters()]
    grads = lib.autograd.grad(weighted_sum(lib, results), wanted, materialize_grads=True)
    return [array(x).copy() for x in (*results, *grads, *module.buffers())]


def check(case, wrap):
    source, call, *shapes = case
    ours, theirs = build(source)
    assert repr(ours) == repr(theirs).replace("NonDynamicallyQuantizable", "")
    for training in (True, False):
        found = outcome(flow, wrap(ours.train(training)), call, shapes)
        wanted = outcome(torch, theirs.train(training), call, shapes)
        for actual, expected in zip(found, wanted, strict=True):
            np.testing.assert_allclose(actual, expected, 1e-6, 1e-9, strict=True)


@pytest.mark.parametrize("case", some(CASES, 48), ids=lambda case: case[0])
def test_a_layer_in_both_modes(case):
    check(case, lambda module: module)


@pytest.mark.mostly_interpreted(period=1)
@pytest.mark.parametrize("case", some(CASES, 1), ids=lambda case: case[0])
def test_a_compiled_layer(case):
    check(case, flow.compile)


def test_the_reprs_of_the_basic_layers():
    for source, *_ in LAYERS:
        ours, theirs = (repr(eval(source, vars(lib.nn).copy())) for lib in (flow, torch))
        assert ours == theirs.replace("NonDynamicallyQuantizable", "")


def test_every_layer_is_there():
    theirs = {x for x in dir(torch.nn) if x[0].isupper()}
    # PyTorch's CrossMapLRN2d keeps the first channel in every later window.
    absent = {"Container", "CrossMapLRN2d", "LinearCrossEntropyOptions", "SyncBatchNorm"}
    assert theirs - {*dir(nn)} <= absent


@pytest.mark.parametrize(
    ("source", "shape"),
    [
        ("LazyLinear(3)", SIGNALS),
        ("LazyConv2d(6, 3, groups=2, bias=False)", IMAGES[1:]),
        ("LazyConvTranspose1d(3, 2, 2)", SIGNALS),
        ("LazyBatchNorm2d(momentum=0.3)", IMAGES),
        ("LazyInstanceNorm1d()", SIGNALS),
    ],
)
def test_a_lazy_layer(source, shape):
    ours, theirs = (eval(source, vars(lib.nn).copy()).double() for lib in (flow, torch))
    assert repr(ours) == repr(theirs) and list(ours.state_dict()) == list(theirs.state_dict())
    with pytest.raises(RuntimeError, match="first call"):
        ours.weight.numel()
    with pytest.raises(ValueError, match="first call"):
        nn.init.normal_(ours.weight)
    x, loaded, weight = np.random.default_rng(0).random(shape), copy.deepcopy(ours), ours.weight
    ours(flow.tensor(x)), theirs(torch.tensor(x))
    assert repr(ours) == repr(theirs) and ours.weight is weight and type(weight) is nn.Parameter
    assert 0 < weight.abs().max() <= 1
    loaded.load_state_dict(theirs.state_dict())
    assert_alike(loaded, theirs, [x])
    assert type(loaded) is type(ours)


class Symmetric(nn.Module):
    def forward(self, x):
        return x.triu() + x.triu(1).T

    def right_inverse(self, x):
        return x.triu()


def test_the_life_of_a_parametrization():
    P, layer = nn.utils.parametrize, nn.Linear(2, 2)
    weight = layer.weight
    P.register_parametrization(layer, "weight", Symmetric())
    layer.weight = flow.tensor([[1.0, 2.0], [2.0, 3.0]])
    assert weight.tolist() == [[1, 2], [0, 3]] and layer.parametrizations.weight.original is weight
    with P.cached():
        assert layer.weight is layer.weight
    with pytest.raises(ValueError, match="unsafe"):
        P.register_parametrization(layer, "bias", nn.Unflatten(0, (1, 2)))
    with pytest.raises(RuntimeError, match="state_dict"):
        layer.__reduce_ex__(4)
    twin = copy.deepcopy(layer)
    P.remove_parametrizations(layer, "weight")
    assert type(layer) is nn.Linear and layer.weight is weight and not P.is_parametrized(layer)
    assert weight.tolist() == twin.weight.tolist() == [[1, 2], [2, 3]]


@pytest.mark.parametrize("shape", [(3, 3), (5, 2), (2, 5)])
def test_an_orthogonal_weight_starts_orthogonal_and_can_be_set(shape):
    layer = nn.utils.parametrizations.orthogonal(nn.Linear(*shape))
    wanted = nn.init.orthogonal_(flow.empty(shape[::-1]))
    np.testing.assert_allclose(np.linalg.svd(array(layer.weight))[1], 1, 1e-5)
    layer.weight = wanted
    np.testing.assert_allclose(array(layer.weight), array(wanted), atol=1e-5)


@pytest.mark.parametrize("name", ["weight_norm", "spectral_norm"])
def test_removing_an_old_norm_keeps_the_function(name):
    layer, x = getattr(nn.utils, name)(nn.Linear(3, 2)), flow.randn(4, 3)
    with flow.no_grad():
        before = layer(x)
    layer = getattr(nn.utils, f"remove_{name}")(pickle.loads(pickle.dumps(layer)))
    assert set(layer.state_dict()) == {"weight", "bias"} and flow.allclose(layer(x), before)


def test_the_new_weight_norm_loads_the_keys_of_the_old():
    old, x = nn.utils.weight_norm(nn.Linear(3, 2)), flow.randn(4, 3)
    new = nn.utils.parametrizations.weight_norm(nn.Linear(3, 2))
    new.load_state_dict(old.state_dict())
    assert flow.equal(new(x), old(x))


def methods_of_modules(lib):
    nn, calls = lib.nn, []
    model = nn.Sequential(nn.Linear(2, 2), nn.ReLU()) * 2
    model.set_submodule("1", nn.Tanh())
    model.count, model.scratch = nn.Buffer(lib.ones(1)), nn.Buffer(lib.ones(1), persistent=False)
    model.register_state_dict_pre_hook(lambda *args: calls.append(args[1:]))
    model[0].register_state_dict_post_hook(lambda m, state, prefix, _: calls.append(list(state)))
    model[0].register_load_state_dict_pre_hook(lambda m, state, *_: calls.append(list(state)))
    model.register_load_state_dict_post_hook(lambda m, keys: keys.unexpected_keys.clear())
    model.type(lib.float64).load_state_dict(model.state_dict() | {"extra": lib.ones(1)})
    table = nn.ParameterDict().fromkeys("ab", lib.ones(1)) | {"c": lib.ones(2)}
    table.setdefault("d", lib.ones(3))
    wrapped = nn.DataParallel(model)
    return (
        *(calls, repr(wrapped), list(wrapped.state_dict()), wrapped(lib.ones(3, 2).double()).shape),
        *([x.element_size() for x in model.buffers()], table.popitem()[0], list(table.copy())),
        nn.init.dirac_(lib.ones(4, 3, 3), 2).tolist(),
        (nn.init.sparse_(lib.ones(10, 3), 0.25) == 0).sum(0).tolist(),
    )


def test_methods_of_modules():
    assert methods_of_modules(flow) == methods_of_modules(torch)


def test_compiling_a_module_in_place():
    model, x = nn.Sequential(nn.Tanh(), nn.Sigmoid()), flow.randn(5)
    wanted = model(x)
    model.compile()
    with flow.profile() as profile:
        found = copy.deepcopy(model)(x)
    assert flow.allclose(found, wanted) and sum(row.calls for row in profile.kernels()) <= 1


def test_the_paths_of_base_classes():
    bases = {
        "batchnorm._BatchNorm": "BatchNorm2d", "batchnorm._NormBase": "InstanceNorm1d",
        "instancenorm._InstanceNorm": "InstanceNorm2d", "conv._ConvNd": "ConvTranspose3d",
        "loss._WeightedLoss": "NLLLoss", "dropout._DropoutNd": "Dropout", "rnn.RNNBase": "GRU",
        "pooling._MaxPoolNd": "MaxPool2d", "lazy.LazyModuleMixin": "LazyLinear",
    }  # fmt: skip
    for path, name in bases.items():
        file, base = path.split(".")
        base = getattr(import_module(f"flowjit.nn.modules.{file}"), base)
        assert issubclass(getattr(nn.modules, name), base)
    assert nn.modules.utils._pair(3) == nn.modules.utils._pair([3, 3]) == (3, 3)

    class Focal(nn.modules.loss._WeightedLoss):
        def __init__(self, weight):
            super().__init__(weight, None, None, "sum")

    assert (Focal(None).reduction, list(Focal(flow.ones(2)).state_dict())) == ("sum", ["weight"])


def old_idioms(lib):
    nn, x, classes = lib.nn, lib.arange(6.0).view(2, 3) / 4, lib.tensor([2, 1])

    class Filters(nn.modules.conv._ConvNd):
        def __init__(self):
            super().__init__(2, 4, (3, 1), (1, 1), (0, 0), (1, 1), True, (0, 0), 2, False, "zeros")

    return [
        lib.ones_like(Filters().weight),
        nn.MSELoss(size_average=False)(x, x * 2),
        nn.CrossEntropyLoss(None, None, 1, False)(x, classes),
        nn.functional.nll_loss(x, classes, size_average=False),
        nn.functional.kl_div(x, x, None, None, "batchmean"),
        *(nn.Softmax()(x), nn.LogSoftmax()(x[None])),
    ]


def test_old_idioms():
    for actual, expected in zip(old_idioms(flow), old_idioms(torch), strict=True):
        np.testing.assert_allclose(array(actual), array(expected), 1e-6, strict=True)


def test_fusing_a_batch_norm():
    conv, norm, x = nn.Conv1d(2, 3, 2), nn.BatchNorm1d(3), flow.randn(4, 2, 5)
    norm(conv(x))
    fused = nn.utils.fuse_conv_bn_eval(conv.eval(), norm.eval())
    np.testing.assert_allclose(array(fused(x)), array(norm(conv(x))), atol=1e-6)


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
@pytest.mark.parametrize("size", [(5, 4), (17, 23)])
def test_resizing_8_bit_images(mode, size):
    image = np.random.default_rng(0).integers(256, size=(1, 3, 9, 11), dtype=np.uint8)
    ours, theirs = (
        lib.nn.functional.interpolate(lib.tensor(image), size, mode=mode, antialias=mode[0] == "b")
        for lib in (flow, torch)
    )
    # PyTorch's weights are in fixed point, so a few pixels round the other way.
    assert (
        ours.dtype is flow.uint8 and (errors := abs(ours.int().numpy() - theirs.numpy())).max() <= 1
    )
    assert errors.mean() < 0.05


def test_the_distributions_of_random_layers():
    flow.manual_seed(0)
    x, shares = flow.randn(200, 200), flow.tensor([0.1, 0.2, 0.7])
    for dropped in (F.alpha_dropout(x, 0.3, True), F.feature_alpha_dropout(x, 0.3, True)):
        assert abs(dropped.mean()) < 0.02 and abs(dropped.std() - 1) < 0.02
        assert abs((dropped == dropped.flatten().mode().values).float().mean() - 0.3) < 0.02
    chosen = F.gumbel_softmax(shares.log().expand(20000, 3), 0.5, hard=True)
    assert {*chosen.flatten().tolist()} == {0, 1} and flow.allclose(
        chosen.mean(0), shares, atol=0.02
    )
    slopes = (F.rrelu(x, 0.1, 0.5, True) / x)[x < 0]
    assert 0.099 < slopes.min() < 0.11 and 0.49 < slopes.max() < 0.501
    planes = F.dropout3d(flow.ones(9, 9, 2, 2, 2)).sum((2, 3, 4))
    assert {*planes.flatten().tolist()} == {0, 16}


@pytest.mark.parametrize(
    "source",
    [
        "F.fold(ones(1, 4, 5), 3, 2)",
        "F.embedding_bag(ones(3).long(), ones(2, 2), ones(1).long())",
        "F.embedding_bag(ones(3).long() * 2, ones(2, 2), ones(1).long() * 0)",
        "F.max_unpool1d(ones(1, 2), ones(1, 2).long() * 4, 2)",
        "F.ctc_loss(ones(2, 1, 3), ones(1, 1).long(), (3,), (1,))",
        "F.grid_sample(ones(1, 1, 2, 2), ones(1, 2, 2, 3))",
        "lib.linalg.matrix_rank(ones(2, 2), 0.5, atol=2.0)",
        "nn.InstanceNorm2d(3, affine=True)(ones(1, 2, 4, 4))",
        "nn.Transformer(4, 2, 1, 1, 4)(ones(3, 2, 4), ones(3, 1, 4))",
    ],
)
def test_errors(source):
    def run(lib):
        eval(source, {"lib": lib, "nn": lib.nn, "F": lib.nn.functional, "ones": lib.ones})

    with pytest.raises(Exception) as expected:
        run(torch)
    with pytest.raises(builtin_type(expected.type)):
        run(flow)


@pytest.mark.parametrize("name", ["softmax", "log_softmax", "softmin"])
@pytest.mark.parametrize("shape", [(3,), (2, 3), (2, 3, 4)])
def test_the_dim_that_old_programs_leave_out(name, shape):
    x, results = np.random.default_rng(0).normal(size=shape), []
    for lib in flow, torch:
        with pytest.warns(UserWarning, match="dim"):
            results.append(getattr(lib.nn.functional, name)(lib.tensor(x)).numpy())
    np.testing.assert_allclose(*results)


def test_sparse_adam_leaves_alone_the_rows_that_were_not_looked_up():
    start, results = np.random.default_rng(0).normal(size=(5, 3)), []
    for lib in flow, torch:
        table = lib.nn.Embedding.from_pretrained(lib.tensor(start), freeze=False, sparse=True)
        optimizer = lib.optim.SparseAdam(table.parameters(), lr=0.1)
        for rows in [0, 1, 1], [2], [0, 3]:
            optimizer.zero_grad()
            table(lib.tensor(rows)).square().sum().backward()
            optimizer.step()
        results.append(table.weight.detach().numpy())
    np.testing.assert_allclose(*results)


@pytest.mark.parametrize("lib", [torch, flow])
def test_a_pretrained_bag_takes_its_options_by_position(lib):
    options = True, None, 2.0, False, "sum", False, True, 1
    bag = lib.nn.EmbeddingBag.from_pretrained(lib.ones(3, 2), *options)
    assert (bag.mode, bag.include_last_offset, bag.padding_idx) == ("sum", True, 1)
