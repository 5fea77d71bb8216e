"""Removes spikes from sensor readings, fills gaps and smooths them. It runs in PyTorch too."""

import numpy as np

import flowjit as torch

WINDOW = 9


def make_data(rng, sensors=256, length=4096):
    """Waves with noise, spikes and missing readings."""
    phases = rng.uniform(0.005, 0.02, (sensors, 1)) * np.arange(length) + rng.uniform(
        0, 6, (sensors, 1)
    )
    readings = np.sin(phases) + rng.normal(0, 0.05, phases.shape)
    readings += (rng.random(phases.shape) < 0.01) * rng.normal(0, 5, phases.shape)
    readings[rng.random(phases.shape) < 0.05] = np.nan
    return (readings.astype(np.float32),)


def windows(series):
    padded = torch.nn.functional.pad(series, (WINDOW // 2, WINDOW // 2), mode="reflect")
    return padded.unfold(1, WINDOW, 1)


def interpolate_gaps(series):
    """Interpolates linearly between the readings on either side of each gap."""
    length, valid = series.shape[1], ~series.isnan()
    time = torch.arange(length).expand_as(series)
    before = torch.where(valid, time, -1).cummax(dim=1).values
    after = torch.where(valid, time, length).flip(1).cummin(dim=1).values.flip(1)
    before, after = (
        torch.where(before < 0, after, before),
        torch.where(after == length, before, after),
    )
    weight = (time - before) / (after - before).clamp(min=1)
    return torch.lerp(series.gather(1, before), series.gather(1, after), weight)


def run(readings):
    """Returns the clean series as z-scores, and the number of spikes that each had."""
    residuals = (readings - windows(readings).nanmedian(dim=-1).values).abs()
    spikes = residuals > 10 * residuals.nanmedian(dim=1, keepdim=True).values
    smooth = windows(interpolate_gaps(readings.masked_fill(spikes, torch.nan))).mean(-1)
    deviation, mean = torch.std_mean(smooth, dim=1, keepdim=True)
    return (smooth - mean) / deviation, spikes.count_nonzero(dim=1)


if __name__ == "__main__":
    clean, spikes = run(*map(torch.from_numpy, make_data(np.random.default_rng(0))))
    print(f"Spikes removed: {spikes.sum().item()}")
    print(f"Largest step: {clean.diff(dim=1).abs().max().item():.3f}")
