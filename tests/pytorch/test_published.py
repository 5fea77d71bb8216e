"""Tiny models of transformers, under `torch.compile` and through `from_torch`."""

import copy

import numpy as np
import pytest
import torch

import flowjit as flow
from benchmarks import published
from tests.support import ROOT, python, some

# No op may be missing, so that warning stays an error.
pytestmark = pytest.mark.filterwarnings("ignore:(?!flowjit)")
MODELS = {name: x for name, x in published.MODELS.items() if x.kind != "timm"}


@pytest.fixture(autouse=True)
def _fresh():
    torch._dynamo.reset()


def _pair(name):
    ours = copy.deepcopy(theirs := published.load(MODELS[name], tiny=True))
    ours.forward = torch.compile(ours.forward, backend="flowjit")
    return ours, theirs


@pytest.mark.parametrize("name", some(MODELS, 2))
def test_inference(name):
    found, expected = (published.inference(MODELS[name], x)() for x in _pair(name))
    torch.testing.assert_close(found, expected, check_stride=True)


@pytest.mark.parametrize("name", some(["BERT", "GPT-2", "ViT", "Llama", "T5"], 1))
def test_gradients(name):
    given, (ours, theirs) = published.arguments(MODELS[name].inputs), _pair(name)
    for model in ours, theirs:
        published.loss(model(**given)).backward()
    for own, other in zip(ours.parameters(), theirs.parameters(), strict=True):
        # AOTAutograd gives zeros for the weights of a result that the loss does not use.
        expected = torch.zeros_like(other) if other.grad is None else other.grad
        torch.testing.assert_close(own.grad, expected)


def test_an_export_keeps_names_and_gives_a_dict():
    model, shapes = (
        published.load(MODELS["BERT"], tiny=True),
        {"input_ids": (2, 9), "attention_mask": (2, 9)},
    )
    sizes = dict.fromkeys(shapes, (torch.export.Dim("n"), torch.export.Dim("length", max=64)))
    exported = torch.export.export(model, (), published.arguments(shapes), dynamic_shapes=sizes)
    program = flow.export.from_torch(exported)
    assert "embeddings.word_embeddings.weight" in program.state_dict
    for shape in (1, 1), (3, 40):
        given = published.arguments(dict.fromkeys(shapes, shape))
        found = program.module()(**{k: x.numpy() for k, x in given.items()})
        torch.testing.assert_close(
            {k: torch.from_dlpack(x) for k, x in found.items()}, dict(model(**given))
        )


WITHOUT_PYTORCH = """
import runpy, sys
sys.modules.update(torch=None, transformers=None)
sys.argv = sys.argv[1:]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


@pytest.mark.slow(period=4)
def test_the_example_embeds_sentences_without_pytorch(tmp_path):
    from transformers import AutoModel, AutoTokenizer

    script, sentences = (
        ROOT / "examples" / "embed_sentences.py",
        ["A cat sleeps.", "A kitten is napping.", "Rates rose."],
    )
    python(script, "export", path := tmp_path / "minilm.flow")
    said = python("-c", WITHOUT_PYTORCH, script, "compare", path, *sentences).stdout
    name = MODELS["MiniLM"].name
    model, tokenize = AutoModel.from_pretrained(name), AutoTokenizer.from_pretrained(name)
    vectors = torch.cat([model(**tokenize(x, return_tensors="pt"))[0].mean(1) for x in sentences])
    expected = torch.cosine_similarity(vectors, vectors[:1]).detach()
    np.testing.assert_allclose(
        [float(x.split()[0]) for x in said.splitlines()], expected, atol=1e-4
    )
