"""Tracks thousands of targets at once, each with a Kalman filter. It runs in PyTorch too."""

import math

import numpy as np

import flowjit as torch

STEP = 0.1


def make_data(rng, targets=4096, steps=40):
    """Returns noisy positions of targets in a plane, some missing, and each sensor's noise."""
    velocity = rng.normal(0, 2, (targets, 2)) + rng.normal(0, 0.05, (steps, targets, 2)).cumsum(0)
    noise = rng.uniform(0.2, 1.0, targets)
    seen = (velocity * STEP).cumsum(0) + noise[:, None] * rng.standard_normal(velocity.shape)
    seen[rng.random((steps, targets)) < 0.1] = np.nan
    return seen.astype(np.float32), noise.astype(np.float32)


def run(measurements, noise):
    """The last state of each target, and the log-likelihood of its measurements."""
    count = len(noise)
    motion = torch.eye(4) + torch.diag(torch.full((2,), STEP), 2)
    sensor = torch.cat([torch.eye(2), torch.zeros(2, 2)], dim=1)
    process_noise = torch.diag(torch.tensor([1e-4, 1e-4, 2.5e-3, 2.5e-3]))
    sensor_noise = torch.diag_embed(noise.square().unsqueeze(1).repeat(1, 2))
    state, covariance = noise.new_zeros(count, 4), 4 * torch.eye(4).repeat(count, 1, 1)
    terms = []
    for measured in measurements:
        state = state @ motion.T
        covariance = motion @ covariance @ motion.T + process_noise
        present = ~measured.isnan().any(dim=1)
        innovation = torch.nan_to_num(measured - state @ sensor.T)
        lower = torch.linalg.cholesky(sensor @ covariance @ sensor.T + sensor_noise)
        gain = torch.cholesky_solve(sensor @ covariance, lower).mT * present[:, None, None]
        state = state + torch.einsum("nij,nj->ni", gain, innovation)
        covariance = covariance - torch.bmm(gain, sensor @ covariance)
        whitened = torch.linalg.solve_triangular(lower, innovation.unsqueeze(-1), upper=False)
        log_norm = lower.diagonal(dim1=-2, dim2=-1).log().sum(-1) + math.log(2 * math.pi)
        terms.append(torch.where(present, -0.5 * whitened.square().sum((1, 2)) - log_norm, 0.0))
    return state, torch.stack(terms).sum(0)


if __name__ == "__main__":
    state, likelihood = run(*map(torch.from_numpy, make_data(np.random.default_rng(0))))
    print(f"Median speed: {state[:, 2:].norm(dim=1).median().item():.3f}")
    print(f"Mean log-likelihood: {likelihood.mean().item():.2f}")
