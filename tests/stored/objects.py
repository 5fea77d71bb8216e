"""Every public object that a pickle can hold. It runs on the release and on today's code alike."""

import io
import pickle
import re
from importlib import import_module
from inspect import isclass, ismodule, signature
from pathlib import Path
from tempfile import TemporaryDirectory

import flowjit as flow
from flowjit import nn, optim, vision
from flowjit.optim import lr_scheduler
from flowjit.utils import data
from flowjit.vision import transforms

PROTOCOLS = 2, 3, 4, 5


def public_objects(module=None):
    """The pairs of a path such as `flowjit.nn:Linear.forward` and its object."""
    if module is None:
        for root in ("flowjit", "flowjit.vision"):
            yield from public_objects(import_module(root))
        return
    for name in module.__all__:
        if ismodule(found := getattr(module, name)):
            yield from public_objects(found)
            continue
        yield f"{module.__name__}:{name}", found
        for method in dir(found) if isclass(found) else ():
            is_public = not method.startswith("_") or (found is flow.Tensor and method[-1] == "_")
            if is_public and callable(member := getattr(found, method, None)):
                yield f"{module.__name__}:{name}.{method}", member


def names_in(pickled):
    """The pairs of a module and a name in flowjit that loading it looks up."""
    names = set()

    class Unpickler(pickle.Unpickler):
        def find_class(self, module, name):
            if module.partition(".")[0] == "flowjit":
                names.add((module, name))
            return super().find_class(module, name)

    Unpickler(io.BytesIO(pickled)).load()
    return names


@flow.op
def double(x):
    return x + x


def double_output(module, args, output):
    return output * 2


class UserLayer(nn.Linear):
    def __init__(self):
        super().__init__(2, 2)
        self.activation, self.op, self.norm = nn.functional.gelu, double, nn.LayerNorm
        self.handle = self.register_forward_hook(double_output)

    def forward(self, x):
        return self.op(self.activation(super().forward(x)))


class UserParameter(nn.Parameter):
    pass


def _later_modules():
    """The arguments of the layers that 0.1.0 did not have."""
    patterns = {
        "Pad|Shuffle|Unshuffle|Unpool|Unfold|LRN|LazyLinear": (2,),
        "^(LSTM|GRU|RNN)|ConstantPad|LPPool|Fractional|Fold|Threshold|Bag|LinearCross": (2, 2),
        "^Bilinear|^Transformer(.*Layer)?$": (2, 1, 1),
        "LazyConv": (1, 1),
        "Lazy.*Norm|Upsampling": (),
    }
    sized = {x: args for key, args in patterns.items() for x in nn.__all__ if re.search(key, x)}
    sized |= {"RNNBase": ("GRU", 1, 1), "RNNCellBase": (1, 1, True, 1), "Softmin": (0,)}
    sized |= {"Transformer": (2, 1, 1, 1, 2), "AdaptiveLogSoftmaxWithLoss": (4, 3, [1])}
    sized |= dict.fromkeys(("TransformerEncoder", "TransformerDecoder"), (nn.Identity(), 1))
    return sized | {"DataParallel": (nn.Identity(),)}


def _later_objects():
    yield "Buffer", nn.Buffer(flow.ones(1))
    yield "UninitializedParameter", nn.UninitializedParameter()
    yield "UninitializedBuffer", nn.UninitializedBuffer()
    yield "PackedSequence", nn.utils.rnn.pack_sequence([flow.ones(1)])
    chain = nn.utils.parametrize.ParametrizationList([nn.Tanh()], nn.Parameter(flow.ones(1)))
    yield "ParametrizationList", chain


def _modules():
    sized = {"Linear": (2, 2), "Embedding": (2, 2), "GroupNorm": (1, 2), "Unflatten": (0, (1, 2))}
    sized |= {"MultiheadAttention": (2, 1), "Softmax": (0,), "LogSoftmax": (0,)}
    sized |= _later_modules() if hasattr(nn, "LSTM") else {}
    for name in nn.__all__:
        if isclass(kind := getattr(nn, name)) and issubclass(kind, nn.Module):
            usual = (
                (1, 1, 1) if "Conv" in name else (2,) if "Pool" in name or "Norm" in name else ()
            )
            flow.manual_seed(0)  # So that the order of the names does not matter.
            yield name, kind(*sized.get(name, usual))
    flow.manual_seed(0)
    yield from _later_objects() if hasattr(nn, "LSTM") else ()
    yield "filled ParameterList", nn.ParameterList([nn.Parameter(flow.ones(1))])
    yield "filled ParameterDict", nn.ParameterDict({"a": nn.Parameter(flow.ones(1))})
    yield "user's layer", (layer := UserLayer())
    yield "bound method", layer.state_dict
    yield "handle", layer.handle
    yield "compiled", flow.compile(nn.Sequential(nn.Linear(2, 2), nn.ReLU()))
    yield "incompatible keys", nn.Linear(1, 1).load_state_dict({}, strict=False)
    yield "BasicBlock", vision.models.BasicBlock(1, 2)
    yield "Bottleneck", vision.models.Bottleneck(1, 1)
    for kind in (vision.models.ResNet, nn.parallel.DistributedDataParallel):
        # One has megabytes of weights and the other needs MPI, so these are empty.
        nn.Module.__init__(empty := kind.__new__(kind))
        yield kind.__name__, empty


def _training():
    def optimizer(kind=optim.SGD):
        return kind([nn.Parameter(flow.ones(1))], lr=0.5)

    for name in ("SGD", "Adam", "AdamW", "RMSprop", "LBFGS"):
        yield name, optimizer(getattr(optim, name))
    yield "Optimizer", optim.Optimizer([nn.Parameter(flow.ones(1))], {"lr": 0.5})
    settings = {
        "ConstantLR": (), "CosineAnnealingLR": (4,), "CosineAnnealingWarmRestarts": (4,),
        "ExponentialLR": (0.5,), "LambdaLR": (float,), "LinearLR": (), "MultiStepLR": ([1],),
        "MultiplicativeLR": (float,), "OneCycleLR": (1.0, 10), "PolynomialLR": (),
        "ReduceLROnPlateau": (), "StepLR": (1,),
    }  # fmt: skip
    for name, given in settings.items():
        yield name, getattr(lr_scheduler, name)(optimizer(), *given)
    one, other = optimizer(), optimizer()
    yield "ChainedScheduler", lr_scheduler.ChainedScheduler([lr_scheduler.StepLR(one, 1)])
    parts = [lr_scheduler.ConstantLR(other), lr_scheduler.StepLR(other, 1)]
    yield "SequentialLR", lr_scheduler.SequentialLR(other, parts, [1])


def _data():
    rows = data.TensorDataset(flow.tensor([1, 2, 3]))
    settings = {
        "Dataset": (), "Sampler": (), "ChainDataset": ([],), "ConcatDataset": ([rows, rows],),
        "Subset": (rows, [2]), "SequentialSampler": (rows,), "RandomSampler": (rows,),
        "SubsetRandomSampler": ([0, 1],), "WeightedRandomSampler": ([1.0, 2.0], 2),
        "BatchSampler": (range(3), 2, False), "DistributedSampler": (rows, 2, 1),
    }  # fmt: skip
    for name, given in settings.items():
        yield name, getattr(data, name)(*given)
    yield "TensorDataset", rows
    yield "DataLoader", data.DataLoader(rows, 2, True, generator=flow.Generator().manual_seed(1))
    yield "unbatched DataLoader", data.DataLoader(rows, None)
    settings = {
        "CenterCrop": (2,), "ColorJitter": (0.5,), "Compose": ([transforms.ToTensor()],),
        "InterpolationMode": ("bicubic",), "Lambda": (flow.neg,), "Normalize": (0.5, 2.0),
        "RandomResizedCrop": (2,), "Resize": (2,),
    }  # fmt: skip
    settings |= {
        "ConvertImageDtype": (flow.uint8,), "GaussianBlur": (3,), "Pad": (1,), "RandomCrop": (2,),
        "RandomAffine": (9,), "RandomRotation": (9,), "RandomSolarize": (9,),
        "RandomAdjustSharpness": (2,), "RandomApply": ([],), "RandomChoice": ([],),
        "RandomOrder": ([],),
    }  # fmt: skip
    for name in transforms.__all__:
        if isclass(kind := getattr(transforms, name)):
            yield name, kind(*settings.get(name, ()))
    with TemporaryDirectory() as root:
        Path(root, "cat").mkdir()
        folder = vision.ImageFolder(root, transforms.ToTensor(), allow_empty=True)
    folder.root = "photos"
    yield "ImageFolder", folder


def _later_training():
    """These came after the release."""
    if not hasattr(optim, "Muon"):
        return
    for name in "Adadelta Adafactor Adagrad Adamax ASGD Muon NAdam RAdam Rprop SparseAdam".split():
        yield name, getattr(optim, name)([nn.Parameter(flow.ones(1, 1))])
    yield "CyclicLR", lr_scheduler.CyclicLR(optim.SGD([nn.Parameter(flow.ones(1))]), 0.1, 1.0)
    for name in ("CIFAR100", "FashionMNIST", "KMNIST"):  # They need files, so these are empty.
        yield name, object.__new__(getattr(vision.datasets, name))
    yield "SWALR", optim.swa_utils.SWALR(optim.SGD([nn.Parameter(flow.ones(1))]), 0.1)
    yield "AveragedModel", optim.swa_utils.AveragedModel(nn.ReLU())
    yield "GradScaler", flow.cuda.amp.GradScaler(enabled=False)
    yield "autocast", flow.cuda.amp.autocast(enabled=False)
    yield "set_detect_anomaly", flow.autograd.set_detect_anomaly(False)
    yield "FakeData", vision.datasets.FakeData()
    v2 = transforms.v2
    for made in (v2.ToImage(), v2.ToDtype(flow.uint8), v2.ToPureTensor()):
        yield type(made).__name__, made
    D, x = flow.distributions, flow.full((2,), 0.5)
    normal, exp = D.Normal(x, x), D.ExpTransform()
    settings = {
        "Binomial": (2, x), "Multinomial": (2, x), "Uniform": (0, x), "Independent": (normal, 1),
        "MultivariateNormal": (x, x.diag()), "LowRankMultivariateNormal": (x, x.diag(), x),
        "MixtureSameFamily": (D.Categorical(x), normal), "TransformedDistribution": (normal, exp),
        "RelaxedBernoulli": (x, x), "RelaxedOneHotCategorical": (1, x), "NegativeBinomial": (x, x),
        "CumulativeDistributionTransform": (normal,), "IndependentTransform": (exp, 1),
        "ReshapeTransform": ((1,), ()), "Bernoulli": (x,), "Geometric": (x,),
        "Wishart": (3, x.diag()), "LKJCholesky": (2,), "ContinuousBernoulli": (x,),
        **{f"{name}Transform": ([exp],) for name in ("Cat", "Compose", "Stack")},
    }  # fmt: skip
    for name in D.__all__:
        if isclass(kind := getattr(D, name)):
            needed = [p for p in signature(kind).parameters.values() if p.default is p.empty]
            count = 1 if "Categorical" in name else len(needed)
            yield name, kind(*settings.get(name, [x] * count))
    c = D.constraints
    settings = {"independent": (c.real, 1), "cat": ([c.real],), "stack": ([c.real],)}
    settings |= {"Constraint": (), "MixtureSameFamilyConstraint": (c.real,)}
    for name in c.__all__:
        if isclass(kind := getattr(c, name)) and name != "dependent_property":
            yield name, kind(*settings.get(name, (0, 1) if "interval" in name else (1,)))


def _results():
    x, linalg = flow.tensor([[2.0, 0.0], [0.0, 4.0]]), flow.linalg
    yield "max", x.max(1)
    yield "triangular_solve", flow.triangular_solve(x, x)
    for name in ("aminmax", "frexp", "svd"):
        yield name, getattr(flow, name)(x)
    for name in "slogdet lu lu_factor lu_factor_ex inv_ex cholesky_ex eigh svd qr".split():
        yield f"linalg.{name}", getattr(linalg, name)(x)
    yield "linalg.solve_ex", linalg.solve_ex(x, x)
    yield "linalg.lstsq", linalg.lstsq(x, x)
    if hasattr(flow, "geqrf"):  # These came after the release.
        yield from ((name, getattr(flow, name)(x, 2)) for name in ("histogram", "histogramdd"))
        yield from ((name, getattr(linalg, name)(x)) for name in ("ldl_factor", "ldl_factor_ex"))
        yield "geqrf", flow.geqrf(x)


def _errors():
    x = flow.tensor([1, 2])
    mistakes = {
        "shapes": lambda: x.view(3), "dim": lambda: x.sum(5), "empty": lambda: x[:0].amax(0),
        "index": lambda: x.index_select(0, x), "division": lambda: x // 0,
        "datasets": lambda: data.ConcatDataset([]), "checkpoint": lambda: flow.load(__file__),
    }  # fmt: skip
    for name, mistake in mistakes.items():
        try:
            mistake()
        except Exception as error:
            yield f"error of {name}", type(error)("The wording is free to change.")


def instances():
    """Instances of the public classes, and of the classes that public functions return."""
    others = {
        "Tensor": flow.ones(2), "Parameter": nn.Parameter(flow.ones(2)), "Size": flow.Size([2]),
        "user's parameter": UserParameter(flow.ones(2)), "tensor's method": flow.ones(2).sum,
        "dtype": flow.float16, "device": flow.device("cuda:1"), "layout": flow.strided,
        "memory_format": flow.channels_last, "Generator": flow.Generator().manual_seed(3),
        "finfo": flow.finfo(flow.float16), "iinfo": flow.iinfo(flow.int8),
        "no_grad": flow.no_grad(), "enable_grad": flow.enable_grad(),
        "inference_mode": flow.inference_mode(), "set_grad_enabled": flow.set_grad_enabled(True),
        "ReduceOp": flow.distributed.ReduceOp.SUM, "Stats": flow.cache.Stats(1, 2, 3), "op": double,
        "quantised": nn.utils.quantize(nn.Linear(2, 2), 4),
        "quantised embedding": nn.utils.quantize(nn.Embedding(2, 2)),
        "Dim": 2 * flow.export.Dim("batch", max=8), "Dim.AUTO": flow.export.Dim.AUTO,
        "SDPBackend": nn.attention.SDPBackend.MATH,
    }  # fmt: skip
    return others | dict(
        [*_modules(), *_training(), *_data(), *_later_training(), *_results(), *_errors()]
    )
