"""Arguments, seeds and NumPy-drawn tensors, so that two libraries see the same numbers."""

import argparse
import random

import numpy as np
import torch

rng = np.random.default_rng(0)


def setup(steps=4, lr=1e-2):
    parser = argparse.ArgumentParser()
    parser.add_argument("--steps", type=int, default=steps)
    parser.add_argument("--lr", type=float, default=lr)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    random.seed(args.seed)
    torch.manual_seed(args.seed)
    torch.cuda.manual_seed_all(args.seed)
    torch.backends.cudnn.deterministic = True
    torch.backends.cudnn.benchmark = False
    return args, torch.device("cuda" if torch.cuda.is_available() else "cpu")


def randn(*shape):
    return torch.from_numpy(rng.standard_normal(shape)).float()


def randint(low, high, *shape):
    return torch.from_numpy(rng.integers(low, high, shape))


@torch.no_grad()
def init(model, scale=0.2):
    for _, p in sorted(model.named_parameters()):
        value = randn(*p.shape)
        p.copy_(scale * (torch.complex(value, randn(*p.shape)) if p.is_complex() else value))
    return model
