"""A Fourier neural operator with complex weights, trained by Adam."""

import torch
import torch.nn.functional as F
from common import init, randn, setup
from torch import nn


class Spectral(nn.Module):
    def __init__(self, width, modes):
        super().__init__()
        self.modes = modes
        self.weight = nn.Parameter(
            torch.rand(width, width, modes, modes, dtype=torch.cfloat) / width
        )
        self.local = nn.Conv2d(width, width, 1)

    def forward(self, x):
        m, spectrum = self.modes, torch.fft.rfft2(x)
        out = torch.zeros(*x.shape[:3], x.size(-1) // 2 + 1, dtype=torch.cfloat, device=x.device)
        out[:, :, :m, :m] = torch.einsum("bixy,ioxy->boxy", spectrum[:, :, :m, :m], self.weight)
        return F.gelu(torch.fft.irfft2(out, s=x.shape[-2:]) + self.local(x))


args, device = setup()
x = randn(4, 1, 8, 8)
y = (x + x.roll(1, -1)) / 2
model = init(nn.Sequential(nn.Conv2d(1, 4, 1), Spectral(4, 3), nn.Conv2d(4, 1, 1))).to(device)
print(sum(p.numel() * (1 + p.is_complex()) for p in model.parameters()))
optimizer = torch.optim.Adam(model.parameters(), lr=args.lr, weight_decay=1e-4)
scheduler = torch.optim.lr_scheduler.StepLR(optimizer, step_size=2, gamma=0.5)
for step in range(args.steps):
    optimizer.zero_grad()
    loss = torch.mean(
        torch.norm((model(x) - y).view(4, -1), 2, 1) / torch.norm(y.view(4, -1), 2, 1)
    )
    loss.backward()
    norm = nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    scheduler.step()
    print(step, loss.item(), norm.item())
print(torch.view_as_real(model[1].weight).abs().sum().item())
