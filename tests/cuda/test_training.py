"""A small convolutional network learns on the GPU, and is then exported."""

import copy

import numpy as np
import pytest

import flowjit as flow
from flowjit import nn
from tests.support import ON_GPU

BATCH, SIDE, STEPS = (64, 16, 200) if ON_GPU else (6, 4, 12)


def _batch(rng):
    """An image's class is the channel that is brightest."""
    labels = np.arange(BATCH) % 3
    images = rng.standard_normal((BATCH, 3, SIDE, SIDE), np.float32)
    images[np.arange(BATCH), labels] += 2
    return flow.tensor(images), flow.tensor(labels)


def _losses(model, place, steps, wrap):
    optimizer, rng = flow.optim.SGD(model.parameters(), 0.1, 0.9), np.random.default_rng(0)

    @wrap
    def step(images, labels):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        return loss

    return [step(*(x.to(place) for x in _batch(rng))).item() for _ in range(steps)]


@pytest.mark.slow(period=4)
def test_training(gpu):
    flow.manual_seed(0)
    model = nn.Sequential(
        *(nn.Conv2d(3, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8), nn.ReLU()),
        *(nn.MaxPool2d(2), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 3)),
    )
    expected = _losses(copy.deepcopy(model), "cpu", 4, lambda step: step)
    found = _losses(model.cuda(), "cuda", STEPS, flow.compile)
    print(f"The loss went from {found[0]:.3f} to {found[-1]:.3f} in {STEPS} compiled steps")
    np.testing.assert_allclose(found[:4], expected, 1e-4)
    assert found[-1] < found[0] / 4
    images, labels = (x.cuda() for x in _batch(np.random.default_rng(1)))
    program = flow.export.export(model.eval(), (images,))
    assert program.module()(images).argmax(1).tolist() == labels.tolist()
