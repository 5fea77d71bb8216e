"""Fits a damped oscillation to each of many recordings, by least squares. It runs in PyTorch too.

Autograd gives the Jacobians for the Levenberg-Marquardt steps.
"""

import numpy as np

import flowjit as torch


def make_data(rng, recordings=1024, length=256):
    """The times, and a noisy recording for each amplitude, decay, frequency and phase."""
    time = np.linspace(0, 4, length)
    amplitude, decay, frequency, phase = rng.uniform(
        (1, 0.2, 2.8, -0.4), (3, 0.8, 3.2, 0.4), (recordings, 4)
    ).T[..., None]
    clean = amplitude * np.exp(-decay * time) * np.cos(frequency * time + phase)
    return time.astype(np.float32), (clean + rng.normal(0, 0.05, clean.shape)).astype(np.float32)


def model(parameters, time):
    amplitude, decay, frequency, phase = parameters.unbind(1)
    return amplitude * torch.exp(-decay * time) * torch.cos(frequency * time + phase)


def run(time, recordings, steps=12):
    """The four parameters of each recording, and the root mean square of its residuals."""
    parameters = torch.tensor([2.0, 0.5, 3.0, 0.0]).repeat(len(recordings), 1)
    for step in range(steps):
        # With a copy of the parameters for each time, one backward pass gives every derivative.
        copies = parameters.unsqueeze(-1).expand(-1, -1, len(time)).requires_grad_()
        residuals = model(copies, time) - recordings
        (jacobian,) = torch.autograd.grad(residuals.sum(), copies)
        with torch.no_grad():
            normal = jacobian @ jacobian.mT
            damping = torch.diag_embed(normal.diagonal(dim1=1, dim2=2)) * 0.3**step
            gradient = torch.einsum("npt,nt->np", jacobian, residuals)
            parameters = parameters - torch.linalg.solve(normal + damping, gradient)
    residuals = model(parameters.unsqueeze(-1), time) - recordings
    return parameters, torch.linalg.vector_norm(residuals, dim=1) / len(time) ** 0.5


if __name__ == "__main__":
    parameters, residuals = run(*map(torch.from_numpy, make_data(np.random.default_rng(0))))
    print("Mean parameters:", *(f"{x:.3f}" for x in parameters.mean(0).tolist()))
    print(f"Largest residual: {residuals.max().item():.4f}")
