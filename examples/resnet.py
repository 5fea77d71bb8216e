"""ResNet-50, with the parameter names of the published weights. The model also runs in PyTorch.

python examples/resnet.py photo.jpg
"""

import json
from pathlib import Path

import click
import numpy as np
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps

import flowjit as torch

nn = torch.nn


class Bottleneck(nn.Module):
    def __init__(self, inputs, width, stride):
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, width, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(width)
        self.conv2 = nn.Conv2d(width, width, 3, stride, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(width)
        self.conv3 = nn.Conv2d(width, 4 * width, 1, bias=False)
        self.bn3 = nn.BatchNorm2d(4 * width)
        self.relu = nn.ReLU(inplace=True)
        self.downsample = nn.Identity()
        if inputs != 4 * width:
            self.downsample = nn.Sequential(
                nn.Conv2d(inputs, 4 * width, 1, stride, bias=False), nn.BatchNorm2d(4 * width)
            )

    def forward(self, x):
        y = self.relu(self.bn1(self.conv1(x)))
        y = self.relu(self.bn2(self.conv2(y)))
        y = self.bn3(self.conv3(y))
        y += self.downsample(x)
        return self.relu(y)


def stage(inputs, width, blocks, stride):
    later = [Bottleneck(4 * width, width, 1) for _ in range(blocks - 1)]
    return nn.Sequential(Bottleneck(inputs, width, stride), *later)


class ResNet50(nn.Module):
    def __init__(self, classes=1000):
        super().__init__()
        self.conv1 = nn.Conv2d(3, 64, 7, stride=2, padding=3, bias=False)
        self.bn1 = nn.BatchNorm2d(64)
        self.relu = nn.ReLU(inplace=True)
        self.maxpool = nn.MaxPool2d(3, stride=2, padding=1)
        self.layer1 = stage(64, 64, 3, stride=1)
        self.layer2 = stage(256, 128, 4, stride=2)
        self.layer3 = stage(512, 256, 6, stride=2)
        self.layer4 = stage(1024, 512, 3, stride=2)
        self.avgpool = nn.AdaptiveAvgPool2d(1)
        self.fc = nn.Linear(2048, classes)

    def forward(self, x):
        x = self.maxpool(self.relu(self.bn1(self.conv1(x))))
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(torch.flatten(self.avgpool(x), 1))


def training_step(model, optimizer, images, labels):
    optimizer.zero_grad()
    loss = nn.functional.cross_entropy(model(images), labels)
    loss.backward()
    optimizer.step()
    return loss


def pretrained():
    model = ResNet50()
    model.load_state_dict(torch.load(hf_hub_download("timm/resnet50.a1_in1k", "model.safetensors")))
    return model.eval()


def preprocess(path):
    """A centre crop of the photo, resized and normalised as in training."""
    with Image.open(path) as opened:
        photo = ImageOps.exif_transpose(opened).convert("RGB")
    pixels = np.array(ImageOps.fit(photo, (236, 236), Image.Resampling.BICUBIC))[6:-6, 6:-6]
    mean, deviation = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])
    return ((torch.tensor(pixels) / 255 - mean) / deviation).permute(2, 0, 1)[None].contiguous()


@click.command(help="Names the five likeliest of ImageNet's classes for a photo.")
@click.argument("photo", type=click.Path(exists=True, dir_okay=False))
def main(photo):
    try:
        images = preprocess(photo)
    except OSError as error:
        raise click.ClickException(str(error)) from None
    # The weights come without the names of the classes, which this other model lists.
    config = Path(hf_hub_download("microsoft/resnet-50", "config.json"))
    names = json.loads(config.read_bytes())["id2label"]
    with torch.no_grad():
        best = pretrained()(images)[0].softmax(0).topk(5)
    for probability, number in zip(best.values.tolist(), best.indices.tolist(), strict=True):
        print(f"{probability:6.1%}  {names[str(number)]}")


if __name__ == "__main__":
    main()
