"""Calls of a vision package. `python tests/vision_cases.py FOLDER` saves torchvision's results."""

import io
import pickle
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
from PIL import Image

# Each takes `transforms.functional` and an image.
FUNCTIONS = {
    "resize": lambda F, x: F.resize(x, 9),
    "resize up": lambda F, x: F.resize(x, [20, 31], F.InterpolationMode.BICUBIC),
    "resize nearest": lambda F, x: F.resize(x, [7, 9], F.InterpolationMode.NEAREST),
    "crop": lambda F, x: F.crop(x, -2, 10, 8, 12),
    "center_crop": lambda F, x: F.center_crop(x, [15, 6]),
    "resized_crop": lambda F, x: F.resized_crop(x, 1, 2, 8, 9, [5, 9]),
    "flips": lambda F, x: F.vflip(F.hflip(x)),
    "pad": lambda F, x: F.pad(x, [1, 2, 3, 4], 1),
    "negative pad": lambda F, x: F.pad(x, [-1, 2], padding_mode="edge"),
    "reflect": lambda F, x: F.pad(x, [3, 2], padding_mode="reflect"),
    "symmetric": lambda F, x: F.pad(x, 3, padding_mode="symmetric"),
    "rotate": lambda F, x: F.rotate(x, 31, fill=1),
    "rotate to fit": lambda F, x: F.rotate(x, -50, F.InterpolationMode.BILINEAR, True),
    "rotate off center": lambda F, x: F.rotate(x, 20, F.InterpolationMode.BILINEAR, center=[3, 4]),
    "affine": lambda F, x: F.affine(x, 20, [1, -2], 1.2, [5, 9], F.InterpolationMode.BILINEAR, 1),
    "grayscale": lambda F, x: F.rgb_to_grayscale(x, 3),
    "brightness": lambda F, x: F.adjust_brightness(x, 1.3),
    "contrast": lambda F, x: F.adjust_contrast(x, 0.6),
    "saturation": lambda F, x: F.adjust_saturation(x, 1.7),
    "sharpness": lambda F, x: F.adjust_sharpness(x, 1.7),
    "hue": lambda F, x: F.adjust_hue(x, -0.3),
    "gamma": lambda F, x: F.adjust_gamma(x, 1.7, 0.9),
    "invert": lambda F, x: F.invert(x),
    "solarize": lambda F, x: F.solarize(x, 1),
    "autocontrast": lambda F, x: F.autocontrast(x),
    "blur": lambda F, x: F.gaussian_blur(x, [3, 5], [0.7, 2.0]),
    "default blur": lambda F, x: F.gaussian_blur(x, 5),
}
KINDS = {
    "Pillow": lambda F, x: x,
    "bytes": lambda F, x: F.pil_to_tensor(x),
    "floats": lambda F, x: F.to_tensor(x)[None].double(),
}
PIXELS = np.random.default_rng(0).integers(10, 240, (5, 12, 17, 3), np.uint8)


def _saved(vision, images):
    vision.utils.save_image(images, file := io.BytesIO(), "png", nrow=2, normalize=True)
    return Image.open(file)


# Each takes the tensor library, the vision package and a batch of floats.
OTHERS = {
    "grid": lambda lib, v, x: v.utils.make_grid(x, 3, 1, pad_value=0.5),
    "grey grid": lambda lib, v, x: v.utils.make_grid([*x[:, :1]], normalize=True, scale_each=True),
    "one in a grid": lambda lib, v, x: v.utils.make_grid(x[0, 0], 8, 2, True, (0.2, 0.7)),
    "save_image": lambda lib, v, x: _saved(v, x),
    "ToPILImage": lambda lib, v, x: v.transforms.ToPILImage()(x[0]),
    "to bytes": lambda lib, v, x: v.transforms.ConvertImageDtype(lib.uint8)(x),
    "v2": lambda lib, v, x: v.transforms.v2.Compose(
        [v.transforms.v2.ToImage(), v.transforms.v2.ToDtype(lib.float32, scale=True)]
    )(PIXELS[0]),
}
CASES = [*((name, kind) for name in FUNCTIONS for kind in KINDS), *((x, "") for x in OTHERS)]


def result(lib, vision, name, kind):
    if not kind:
        return np.asarray(OTHERS[name](lib, vision, lib.tensor(PIXELS).permute(0, 3, 1, 2) / 255))
    F = vision.transforms.functional
    return np.asarray(FUNCTIONS[name](F, KINDS[kind](F, Image.fromarray(PIXELS[0]))))


if __name__ == "__main__":
    torch, vision, _ = map(import_module, ["torch", "torchvision", "torchvision.transforms.v2"])
    found = {case: result(torch, vision, *case) for case in CASES}
    Path(sys.argv[1], "results").write_bytes(pickle.dumps(found))
