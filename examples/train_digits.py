"""Trains a small convolutional network on scikit-learn's digits, and can resume.

python examples/train_digits.py --checkpoint digits.safetensors
"""

from pathlib import Path

import click
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import flowjit as flow
from flowjit import nn

EPOCHS, BATCH = 12, 32


def network():
    return nn.Sequential(
        *(nn.Conv2d(1, 16, 3, padding=1, bias=False), nn.BatchNorm2d(16), nn.ReLU()),
        *(nn.Conv2d(16, 32, 3, padding=1, bias=False), nn.BatchNorm2d(32), nn.ReLU()),
        *(nn.MaxPool2d(2), nn.Flatten(), nn.Dropout(0.25), nn.Linear(32 * 4 * 4, 10)),
    )


def data():
    digits = load_digits()
    images = (digits.images[:, None] / 16).astype("float32")
    return map(flow.tensor, train_test_split(images, digits.target, random_state=0))


@click.command(help=__doc__.splitlines()[0])
@click.option("--checkpoint", type=Path, help="Written after each epoch, and resumed from.")
@click.option("--until", default=EPOCHS, type=click.IntRange(0, EPOCHS), help="The last epoch.")
def main(checkpoint, until):
    flow.manual_seed(0)
    images, held_images, labels, held_labels = data()
    model = network()
    optimizer = flow.optim.AdamW(model.parameters(), lr=5e-3)
    scheduler = flow.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS)
    parts = {"model": model, "optimizer": optimizer, "scheduler": scheduler}
    if checkpoint and checkpoint.exists():
        saved = flow.load(checkpoint)
        for name, part in parts.items():
            part.load_state_dict(saved[name])
        flow.set_rng_state(saved["random"])

    while scheduler.last_epoch < until:
        for batch in flow.randperm(len(images)).split(BATCH):
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(images[batch]), labels[batch])
            loss.backward()
            optimizer.step()
        scheduler.step()
        print(f"Epoch {scheduler.last_epoch}: loss {loss.item():.4f}")
        if checkpoint:
            state = {name: part.state_dict() for name, part in parts.items()}
            flow.save(state | {"random": flow.get_rng_state()}, checkpoint)

    with flow.no_grad():
        right = model.eval()(held_images).argmax(1) == held_labels
    print(f"Right on {right.sum().item()} of {len(right)} held-out digits")


if __name__ == "__main__":
    main()
