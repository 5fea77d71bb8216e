"""The examples that download published weights."""

from importlib.resources import files
from pydoc_data.topics import topics

import numpy as np
import pytest
import safetensors.torch
import torch

import flowjit as flow
from benchmarks.breadth import example
from tests import support


def assert_agree(logits, monkeypatch):
    monkeypatch.setattr(torch, "load", safetensors.torch.load_file)
    ours, theirs = (lib.no_grad()(logits)(lib).numpy() for lib in (flow, torch))
    assert np.linalg.norm(ours - theirs) < 1e-4 * np.linalg.norm(theirs)
    return theirs


def test_resnet_classifies_a_photo(monkeypatch):
    photo = files("sklearn.datasets.images") / "flower.jpg"

    def logits(lib):
        names = example("resnet", lib.__name__)
        return names["pretrained"]()(names["preprocess"](photo))

    share = torch.tensor(assert_agree(logits, monkeypatch)).softmax(1).max().item()
    said = support.python(support.ROOT / "examples" / "resnet.py", photo).stdout
    assert abs(float(said.partition("%")[0]) - 100 * share) < 0.1


def test_the_vision_resnet_takes_published_weights(monkeypatch):
    def logits(lib):
        names = example("resnet", lib.__name__)
        if lib is flow:
            names["ResNet50"] = flow.vision.models.resnet50
        return names["pretrained"]()(
            names["preprocess"](files("sklearn.datasets.images") / "china.jpg")
        )

    assert_agree(logits, monkeypatch)


def test_gpt2_continues_a_text(monkeypatch):
    def logits(lib):
        names, tokens = example("gpt2", lib.__name__), lib.arange(100, 140)
        model, caches = names["pretrained"](), names["empty_caches"](40)
        if lib is flow:  # The last token comes after the cached ones, which PyTorch reads with it.
            model(tokens[:-1], caches, 0)
            return model(tokens[-1:], caches, 39)
        return model(tokens, caches, 0)

    assert_agree(logits, monkeypatch)
    said = support.python(support.ROOT / "examples" / "gpt2.py", "1, 2, 3, 4, 5,", "--tokens", 5)
    assert said.stdout.strip() == "1, 2, 3, 4, 5, 6, 7, 8"


SERVE = """
import sys, numpy as np, flowjit as flow
run, given = flow.export.load(sys.argv[1]).module(), np.load(sys.argv[2])
np.savez(sys.argv[3], *(run(x).numpy() for x in given.values()))
"""


def _classifier(lib):
    return example("resnet", lib.__name__)["pretrained"]()


def _next_token(lib):
    names = example("gpt2", lib.__name__)
    model = names["pretrained"]()
    return lambda tokens: model(tokens, names["empty_caches"](len(tokens)), 0)


def _images(rng, count):
    return rng.standard_normal((count, 3, 224, 224), np.float32)


@pytest.mark.slow(period=8)
@pytest.mark.parametrize(
    ("make", "inputs", "sizes"),
    [
        pytest.param(_classifier, _images, (1, 3, 7), id="resnet"),
        pytest.param(_next_token, lambda rng, n: rng.integers(0, 999, n), (1, 13, 301), id="gpt2"),
    ],
)
def test_an_export_runs_in_a_new_process_at_new_sizes(make, inputs, sizes, tmp_path, monkeypatch):
    monkeypatch.setattr(torch, "load", safetensors.torch.load_file)
    rng, model = np.random.default_rng(0), make(flow)
    paths = [tmp_path / x for x in ("model.flow", "given.npz", "found.npz")]
    shapes = [{0: flow.export.Dim("n", min=1, max=1024)}]
    flow.export.save(flow.export.export(model, (inputs(rng, 2),), dynamic_shapes=shapes), paths[0])
    np.savez(paths[1], *(given := [inputs(rng, n) for n in sizes]))
    support.python("-c", SERVE, *paths)
    paths[0].unlink()
    with np.load(paths[2]) as found:
        for lib, eager in (flow, model), (torch, make(torch)):
            for x, actual in zip(given, found.values(), strict=True):
                expected = lib.no_grad()(eager)(lib.tensor(x)).numpy()
                assert actual.shape == expected.shape
                assert np.linalg.norm(actual - expected) < 1e-4 * np.linalg.norm(expected)


@pytest.mark.slow(period=2)
def test_smollm_answers_as_in_pytorch(monkeypatch):
    monkeypatch.setattr(torch, "load", safetensors.torch.load_file)
    names, question = example("chat", "torch"), "What is a compiler?"
    path = names["hf_hub_download"](names["NAME"], "tokenizer.json")
    tokenizer = names["Tokenizer"].from_file(path)
    prompt = tokenizer.encode(names["TURNS"].format(question)).ids
    expected = tokenizer.decode([*names["generate"](names["pretrained"](), prompt, 24)])
    said = support.python(support.ROOT / "examples" / "chat.py", question, "--tokens", 24)
    assert said.stdout.strip() == expected.strip() and "code" in expected


@pytest.mark.slow(period=16)
@pytest.mark.parametrize(("bits", "most"), [(8, 1.02), (4, 1.6)])
def test_quantising_smollm_costs_little_perplexity(bits, most):
    names = example("chat", "flowjit")
    path = names["hf_hub_download"](names["NAME"], "tokenizer.json")
    text = " ".join(f"{topics['objects']} {topics['execmodel']}".split())
    ids = flow.tensor(names["Tokenizer"].from_file(path).encode(text).ids[:257])

    @flow.no_grad()
    def perplexity(model):
        return flow.nn.functional.cross_entropy(
            model.head(model.states(ids[:-1], 0)), ids[1:]
        ).exp()

    before = perplexity(model := names["pretrained"]())
    assert perplexity(flow.nn.utils.quantize(model, bits)) < most * before
