"""DP-SGD with per-sample gradients from torch.func."""

import torch
import torch.nn.functional as F
from common import init, randint, randn, setup
from torch import nn
from torch.func import functional_call, grad_and_value, vmap
from torch.nn.utils import parameters_to_vector
from torch.utils.data import DataLoader, TensorDataset

args, device = setup(lr=0.1)
model = nn.Sequential(
    nn.Conv2d(1, 4, 3),
    nn.GroupNorm(2, 4),
    nn.ReLU(inplace=True),
    nn.MaxPool2d(2),
    nn.Flatten(),
    nn.Linear(36, 3),
)
init(model).to(device)
loader = DataLoader(
    TensorDataset(randn(12, 1, 8, 8), randint(0, 3, 12)), batch_size=4, pin_memory=True
)
optimizer = torch.optim.SGD(model.parameters(), args.lr, momentum=0.5)


def sample_loss(params, image, label):
    logits = functional_call(model, params, (image.unsqueeze(0),))
    return F.nll_loss(F.log_softmax(logits, dim=1), label.unsqueeze(0))


per_sample = vmap(grad_and_value(sample_loss), in_dims=(None, 0, 0))
params = {name: p.detach() for name, p in model.named_parameters()}
for images, labels in loader:
    grads, losses = per_sample(params, images.to(device, non_blocking=True), labels.to(device))
    norms = torch.stack([g.reshape(len(g), -1).norm(2, dim=1) for g in grads.values()], 1).norm(
        2, dim=1
    )
    factor = (0.5 / (norms + 1e-6)).clamp(max=1.0)
    for name, p in model.named_parameters():
        p.grad = torch.einsum("i,i...", factor, grads[name])
        p.grad.add_(randn(*p.shape), alpha=0.1).div_(len(images))
    optimizer.step()
    print(losses.mean().item(), norms.tolist())
print(parameters_to_vector(model.parameters()).norm().item())
