"""The examples that download published weights."""

from importlib.resources import files

import numpy as np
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
