"""Writes the files that `tests/flowjit/test_stored.py` opens. See the README in this folder."""

import os
import pickle
import shutil
import sys
import tempfile
from collections import Counter, OrderedDict
from contextlib import suppress
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np

DTYPES = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64".split()


def tensors(flow):
    grid = flow.tensor([[0, 1, 2], [3, 4, 5]])
    found = {name: grid.to(getattr(flow, name)) for name in DTYPES}
    tied = flow.nn.Parameter(flow.tensor([1.5, -2.0]))
    return found | {
        "transposed": grid.T,
        "reversed": grid[0, ::-1],
        "expanded": grid[1].expand(2, 3),
        "number": flow.tensor(2.5),
        "empty": flow.empty(0, 3),
        "leaf": flow.tensor([7.0], requires_grad=True),
        "frozen": flow.nn.Parameter(flow.tensor([8.0]), requires_grad=False),
        "tied": tied,
        "tied too": tied,
    }


def plain(flow):
    return {
        1: (None, True, 2**70, -np.inf, 0.1, "é", b"\xff"),
        (2, "b"): OrderedDict(z=flow.Size([2, 3]), a={4}),
        "others": [Counter([3, 3]), flow.bfloat16, flow.device("cuda:1"), np.float64(2)],
        "numpy": [np.int8(-1), np.arange(6, dtype=np.uint16).reshape(2, 3)],
    }


def training(flow):
    """After one step of each optimiser on the gradient [2, -4], from the weights [1, 2]."""
    found = {}
    for name, options in (("SGD", {"momentum": 0.5}), ("Adam", {}), ("RMSprop", {"alpha": 0.75})):
        model = flow.nn.Linear(2, 1, bias=False)
        model.load_state_dict({"weight": flow.tensor([[1.0, 2.0]])})
        optimizer = getattr(flow.optim, name)(model.parameters(), lr=0.25, **options)
        scheduler = flow.optim.lr_scheduler.StepLR(optimizer, 2, 0.5)
        model.weight.grad = flow.tensor([[2.0, -4.0]])
        optimizer.step()
        scheduler.step()
        found[name] = model, optimizer, scheduler
    return found


def modules(flow):
    nn = flow.nn
    image = nn.Sequential(nn.Conv2d(1, 1, 1), nn.BatchNorm2d(1, eps=0), nn.ReLU(), nn.Flatten())
    image[0].load_state_dict({"weight": flow.full((1, 1, 1, 1), 2.0), "bias": flow.ones(1)})
    image[1].running_mean.fill_(3)
    image[1].running_var.fill_(4)
    text = nn.ModuleDict({"embed": nn.Embedding(2, 2), "head": nn.Linear(2, 2, bias=False)})
    text["embed"].load_state_dict({"weight": flow.tensor([[1.0, 2.0], [3.0, 4.0]])})
    text["head"].weight = text["embed"].weight
    others = nn.ModuleList(
        [nn.LayerNorm(2), nn.GroupNorm(1, 2), nn.MultiheadAttention(2, 1), nn.Dropout(0.25)]
    )
    return {"image": image.eval(), "text": text, "others": others, "compiled": flow.compile(text)}


def write_objects(flow, folder):
    trained = training(flow)
    states = {name: [x.state_dict() for x in parts] for name, parts in trained.items()}
    flow.save(
        {"tensors": tensors(flow), "plain": plain(flow), "training": states},
        folder / "checkpoint.safetensors",
    )
    noted, marked = flow.tensor([1.0]), flow.nn.Parameter(flow.tensor([2.0]))
    noted.unit, marked.no_decay = "metre", True
    everything = {
        "tensors": tensors(flow),
        "plain": plain(flow),
        "attributes": [noted, marked],
        "result": flow.tensor([[1.0, 3.0]]).max(1),
        "generator": flow.Generator().manual_seed(7),
        "training": trained,
        "modules": modules(flow),
    }
    for protocol in (2, 5):
        (folder / f"protocol{protocol}.pickle").write_bytes(pickle.dumps(everything, protocol))


def write_program(flow, folder):
    """It has each kind of statement, value and loop that the format's first version has."""

    class Model(flow.nn.Module):
        def __init__(self):
            super().__init__()
            self.table = flow.nn.Parameter(flow.tensor([[1.0, 2.0], [3.0, 5.0], [-1.0, 4.0]]))
            self.register_buffer("calls", flow.zeros((), dtype=flow.int64))

        def forward(self, ids, matrix, *, scale):
            self.calls += 1
            rows, count = flow.nn.functional.embedding(ids, self.table), ids.shape[0]
            joined = flow.empty(2, count)
            joined[0], joined[1] = rows.amax(1), flow.arange(count) * scale
            return {
                "product": (rows @ self.table.T).softmax(1),
                "joined": flow.cat([joined, joined.cumsum(1)]),
                "counts": flow.zeros(3).scatter_add(0, ids, rows[:, 1] / count),
                "inverses": [flow.linalg.inv(matrix), flow.linalg.inv(matrix[:2, :2])],
                "sorted": rows[:, 0].sort().values,
                "top": matrix.flatten().topk(2).values,
                "random": flow.rand(count),
                "plain": (self.calls.clone(), count // 2, None, -np.inf),
            }

    example, count = (flow.tensor([0, 1, 2]), flow.eye(9)), flow.export.Dim("count", min=2, max=99)
    program = flow.export.export(
        Model(), example, {"scale": 0.5}, dynamic_shapes={"ids": {0: count}}
    )
    flow.export.save(program, folder / "program.flow", extra_files={"note": "é"})


def write_public_objects(folder):
    from tests.stored import objects

    paths = {}
    for path, found in objects.public_objects():
        # What the release could not pickle and load is in no file.
        with suppress(pickle.PicklingError, AttributeError, TypeError):
            if pickle.loads(pickled := pickle.dumps(found)) is found and callable(found):
                for name in objects.names_in(pickled):
                    paths.setdefault(name, path)
    lines = sorted(f"{module}:{name} {path}\n" for (module, name), path in paths.items())
    (folder / "names.txt").write_text("".join(lines))
    with ZipFile(folder / "instances.zip", "w", ZIP_DEFLATED) as archive:
        for protocol in objects.PROTOCOLS:
            archive.writestr(f"{protocol}.pickle", pickle.dumps(objects.instances(), protocol))


def write_kernels(flow, folder):
    from flowjit.runtime.cache import store
    from flowjit.tools import bundle

    flow.tensor([1.0, float("nan")]).isnan()
    (entry,) = [x for x in bundle.export(folder / "bundle.zip", []) if x.label == "isnan"]
    shutil.copyfile(store.entry_path(entry.key), folder / f"{entry.key}.kernel")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ.update(FLOWJIT_CACHE_DIR=cache, FLOWJIT_CPU_TARGET="cpu:x86-64-v2")
        import flowjit

        write_kernels(flowjit, Path(sys.argv[1]))
        write_objects(flowjit, Path(sys.argv[1]))
        write_program(flowjit, Path(sys.argv[1]))
        write_public_objects(Path(sys.argv[1]))
