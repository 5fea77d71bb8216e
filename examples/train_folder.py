"""Trains a ResNet on a folder of images, with a subfolder for each class, and can resume.

python examples/train_folder.py photos --checkpoint photos.safetensors
mpiexec -n 2 python examples/train_folder.py photos --checkpoint photos.safetensors
"""

from pathlib import Path

import click
from rich.progress import track

import flowjit as flow
import flowjit.distributed as dist
from flowjit import nn
from flowjit.utils.data import DataLoader, DistributedSampler
from flowjit.vision import ImageFolder, models
from flowjit.vision import transforms as t

MODELS = ["resnet18", "resnet34", "resnet50", "resnet101", "resnet152"]
POSITIVE = click.IntRange(min=1)


def swin_recipe(size):
    return t.Compose(
        [
            t.RandomResizedCrop(size, interpolation=t.InterpolationMode.BICUBIC),
            t.RandomHorizontalFlip(),
            t.RandAugment(),
            t.ColorJitter(0.4, 0.4, 0.4),
            t.ToTensor(),
            t.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
            t.RandomErasing(0.25, value="random"),
        ]
    )


def resume(checkpoint, settings, parts):
    """Returns the number of epochs that are done."""
    saved = flow.load(checkpoint)
    found = saved.get("settings") if isinstance(saved, dict) else None
    if found != settings:
        raise click.ClickException(f"{checkpoint} is for {found}, not for {settings}")
    for name, part in parts.items():
        part.load_state_dict(saved[name])
    return saved["epoch"]


@click.command(help=__doc__.splitlines()[0], context_settings={"show_default": True})
@click.argument("folder", type=click.Path(exists=True, file_okay=False))
@click.option("--checkpoint", type=Path, help="Written after each epoch, and resumed from.")
@click.option("--epochs", default=10, type=POSITIVE, help="The total, with those already done.")
@click.option("--model", "kind", default="resnet18", type=click.Choice(MODELS))
@click.option("--size", default=224, type=click.IntRange(33), help="The side of the crops.")
@click.option("--batch", default=32, type=POSITIVE, help="On each rank.")
@click.option("--workers", default=1, type=click.IntRange(0), help="For each rank.")
@click.option("--rate", default=1e-3, type=click.FloatRange(0), help="The learning rate.")
def main(folder, checkpoint, epochs, kind, size, batch, workers, rate):
    dist.init_process_group()  # First, so that the other ranks hear of any failure.
    try:
        images = ImageFolder(folder, swin_recipe(size))
    except OSError as error:
        raise click.ClickException(str(error)) from None
    if checkpoint and not checkpoint.parent.is_dir():
        raise click.ClickException(f"there is no folder {checkpoint.parent} for the checkpoint")
    rank, sampler = dist.get_rank(), DistributedSampler(images)
    loader = DataLoader(images, batch, sampler=sampler, num_workers=workers)

    flow.manual_seed(0)
    model = getattr(models, kind)(num_classes=len(images.classes), zero_init_residual=True)
    optimizer = flow.optim.AdamW(model.parameters(), rate)
    parts, settings = {"model": model, "optimizer": optimizer}, [kind, images.classes]
    done = resume(checkpoint, settings, parts) if checkpoint and checkpoint.exists() else 0
    optimizer.param_groups[0]["lr"] = rate
    shared = nn.parallel.DistributedDataParallel(model)
    if done and rank == 0:
        print(f"{checkpoint} has {done} of {epochs} epochs")

    for epoch in range(done + 1, epochs + 1):
        # With a seed for each epoch, a resumed run matches an uninterrupted one.
        flow.manual_seed(epoch * dist.get_world_size() + rank)
        sampler.set_epoch(epoch)
        totals = flow.zeros(2)
        for crops, labels in track(loader, f"Epoch {epoch}", transient=True, disable=rank > 0):
            optimizer.zero_grad()
            scores = shared(crops)
            loss = nn.functional.cross_entropy(scores, labels)
            loss.backward()
            optimizer.step()
            totals += flow.stack([loss.detach() * len(labels), (scores.argmax(1) == labels).sum()])
        dist.all_reduce(totals, dist.ReduceOp.AVG)
        if rank == 0:
            loss, right = (totals / len(sampler)).tolist()
            print(f"Epoch {epoch}: loss {loss:.4f}, {right:.0%} right", flush=True)
        if rank == 0 and checkpoint:
            state = {name: part.state_dict() for name, part in parts.items()}
            flow.save(state | {"epoch": epoch, "settings": settings}, checkpoint)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
