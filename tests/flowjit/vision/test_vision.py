import os
import pickle
import struct
import unicodedata

import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps

import flowjit as flow
from flowjit.utils.data import DataLoader
from flowjit.vision import ImageFolder, models
from flowjit.vision import transforms as t
from tests.support import FULL, MACHINES, launches, some

BICUBIC = t.InterpolationMode.BICUBIC


def noise(height, width, seed=0):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (height, width, 3), "u1"))


def save(image, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)


def test_folders_with_hidden_files_and_links(tmp_path):
    root, decomposed = tmp_path / "my [photos]", unicodedata.normalize("NFD", "école")
    wanted = ["Zoo/b.Png", "a b/IMG 1.JPG", "a b/ñ.jpeg", "a b/2020/c.webp", "fish/d.tif"]
    wanted += [f"{decomposed}/e.gif", decomposed + "/" + os.fsdecode(b"\xe9.bmp")]
    for name in [*wanted, ".thumbnails/x.png", "a b/.hidden.png", "a b/.git/x.png", "loose.png"]:
        save(noise(4, 4), root / name)
    for name in ["a b/._IMG 1.JPG", "a b/Thumbs.db", "__MACOSX/Zoo/b.png", "Zoo/@eaDir/b.png"]:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(b"clutter")
    (root / "fish" / "folder.jpg").mkdir()
    (root / "fish" / "up").symlink_to(root)
    images = ImageFolder(root, t.ToTensor(), lambda number: -number)
    assert images.classes == ["Zoo", "a b", "fish", decomposed]
    assert [os.path.relpath(path, root) for path, _ in images.samples] == wanted
    ((batch, labels),) = DataLoader(images, 7)
    assert (batch.shape, labels.tolist()) == ((7, 3, 4, 4), [0, -1, -1, -1, -2, -3, -3])


def _palette():
    image = Image.new("P", (8, 8), 1)
    image.putpalette([0, 0, 0, 200, 100, 50])
    return image


@pytest.mark.parametrize(
    "name, image, options, colour",
    [
        ("grey.jpg", Image.new("L", (8, 8), 90), {}, (90, 90, 90)),
        ("grey-alpha.png", Image.new("LA", (8, 8), (90, 10)), {}, (90, 90, 90)),
        ("bits.bmp", Image.new("1", (8, 8), 1), {}, (255, 255, 255)),
        ("palette.gif", _palette(), {}, (200, 100, 50)),
        ("palette.png", _palette(), {"transparency": bytes([0, 128])}, (200, 100, 50)),
        ("rgba.png", Image.new("RGBA", (8, 8), (200, 100, 50, 128)), {}, (200, 100, 50)),
        ("cmyk.jpg", Image.new("CMYK", (8, 8), (55, 155, 205, 0)), {"quality": 99}, (200, 100, 50)),
        ("cmyk.tiff", Image.new("CMYK", (8, 8), (0, 255, 255, 0)), {}, (255, 0, 0)),
        ("deep.png", Image.new("I;16", (8, 8), 90 * 257), {}, (90, 90, 90)),
        ("deep.pgm", Image.new("I;16", (8, 8), 90 * 257), {}, (90, 90, 90)),
        ("deep.tif", Image.new("I;16B", (8, 8), 90 * 257 + 20), {}, (90, 90, 90)),
        ("really-png.jpg", Image.new("RGB", (8, 8), (1, 2, 3)), {"format": "PNG"}, (1, 2, 3)),
    ],
)  # fmt: skip
def test_every_kind_of_image_comes_as_rgb(tmp_path, name, image, options, colour):
    save(image, tmp_path / "class" / name, **options)
    found, _ = ImageFolder(tmp_path)[0]
    assert (found.mode, found.getcolors()) == ("RGB", [(64, colour)])


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_a_photo_is_turned_upright(tmp_path, suffix):
    pixels, exif = np.asarray(image := noise(3, 5)), Image.Exif()
    across = pixels.swapaxes(0, 1)
    shown = [pixels, pixels[:, ::-1], pixels[::-1, ::-1], pixels[::-1]]
    shown += [across, across[:, ::-1], across[::-1, ::-1], across[::-1], pixels]
    for exif[0x0112], expected in enumerate(shown, 1):
        save(image, tmp_path / "class" / f"x.{suffix}", exif=exif)
        assert np.array_equal(ImageFolder(tmp_path)[0][0], expected)


def test_a_photo_with_odd_exif_data_loads(tmp_path):
    # A quarter turn, and a resolution that is text.
    tags = struct.pack("<IH" + "HHI4s" * 2 + "I", 8, 2, 274, 3, 1, b"\6", 282, 2, 3, b"72", 0)
    save(noise(3, 5), tmp_path / "class" / "a.jpg", exif=b"Exif\0\0II*\0" + tags)
    save(noise(3, 5), tmp_path / "class" / "b.png", exif=b"Exif\0\0garbage!")
    assert [image.size for image, _ in ImageFolder(tmp_path)] == [(3, 5), (5, 3)]


@pytest.mark.parametrize("kept, words", [(0, "not in a format"), (900, "truncated")])
def test_an_unreadable_image_is_named(tmp_path, kept, words):
    save(noise(64, 64), path := tmp_path / "class" / "café 1.jpg")
    path.write_bytes(path.read_bytes()[:kept])
    for workers in (0, 1):
        with pytest.raises(OSError, match=f"café 1.jpg': .*{words}"):
            list(DataLoader(ImageFolder(tmp_path), num_workers=workers))


def test_folders_without_images_are_explained(tmp_path):
    with pytest.raises(FileNotFoundError, match="has no class folders"):
        ImageFolder(tmp_path)
    (tmp_path / "phone").mkdir()
    (tmp_path / "phone" / "IMG.HEIC").touch()
    with pytest.raises(FileNotFoundError, match=r"phone' has no image, only \['.heic'\]"):
        ImageFolder(tmp_path)
    assert ImageFolder(tmp_path, allow_empty=True).classes == ["phone"]


def across_then_down(image, height, width, mode):
    """Pillow's releases differ in which pass comes first, so each pass is run separately."""
    resample = Image.Resampling[mode.name]
    return image.resize((width, image.height), resample).resize((width, height), resample)


@pytest.mark.parametrize("machine", some(MACHINES, 2))
@pytest.mark.parametrize("mode", [t.InterpolationMode.BILINEAR, BICUBIC])
def test_resizing_gives_pillows_bytes(machine, mode, on_machine):
    on_machine(machine)
    rng = np.random.default_rng(1)
    sizes = [(1, 1, 3, 2), (1, 900, 1, 1), (700, 2, 700, 33), (256, 512, 17, 512), (3, 40000, 2, 9)]
    sizes += [rng.integers(1, limit, 4).tolist() for limit in [20, 400] * (150 if FULL else 15)]
    for old_height, old_width, *new in sizes:
        image = noise(old_height, old_width)
        assert t.Resize(new, mode)(image) == across_then_down(image, *new, mode)


def test_random_crops_have_their_areas_and_shapes():
    image, crop = noise(300, 400), t.RandomResizedCrop((24, 32), (0.1, 0.4), interpolation=BICUBIC)
    flow.manual_seed(0)
    boxes = np.array([crop.get_params(image, crop.scale, crop.ratio) for _ in range(2000)])
    top, left, height, width = boxes.T
    assert (top.min(), left.min(), (top + height).max(), (left + width).max()) == (0, 0, 300, 400)
    quartiles = [0, 0.25, 0.5, 0.75, 1]
    areas, aspects = height * width / 120000, np.log(width / height)
    np.testing.assert_allclose(np.quantile(areas, quartiles), np.linspace(0.1, 0.4, 5), atol=0.01)
    limit = np.log(4 / 3)
    np.testing.assert_allclose(
        np.quantile(aspects, quartiles), np.linspace(-limit, limit, 5), atol=0.02
    )
    flow.manual_seed(0)
    for y, x, h, w in boxes[:5]:
        assert crop(image) == across_then_down(image.crop((x, y, x + w, y + h)), 24, 32, BICUBIC)
    assert crop.get_params(noise(3, 100), (0.9, 1), crop.ratio) == (0, 48, 3, 4)


def test_sizes_and_centres():
    assert t.Resize(20)(noise(30, 50)).size == (33, 20)
    assert t.Resize([20], max_size=25)(noise(50, 30)).size == (15, 25)
    grey = noise(9, 7).convert("L")
    assert t.Resize((4, 5), Image.Resampling.LANCZOS)(grey) == grey.resize((5, 4), Image.LANCZOS)
    assert np.array_equal(t.CenterCrop((4, 2))(grey), np.asarray(grey)[2:6, 2:4])
    assert np.array_equal(t.CenterCrop((12, 5))(grey), np.pad(grey, [(1, 2), (0, 0)])[:, 1:6])
    flow.manual_seed(0)
    flips = [t.RandomHorizontalFlip(0.25)(grey) for _ in range(1000)]
    mirrored = sum(np.array_equal(x, np.asarray(grey)[:, ::-1]) for x in flips)
    assert abs(mirrored - 250) < 5 * 13.7 and flips.count(grey) == 1000 - mirrored


def test_colour_jitter():
    image = noise(8, 8)
    assert t.ColorJitter()(image) == image
    assert t.ColorJitter((2, 2))(Image.new("RGB", (1, 1), (1, 100, 200))).tobytes() == b"\2\xc8\xff"
    assert t.ColorJitter(saturation=(0, 0))(image) == image.convert("L").convert("RGB")
    assert len(t.ColorJitter(contrast=(0, 0))(image).getcolors()) == 1
    red = Image.new("RGB", (1, 1), "red")
    assert t.ColorJitter(hue=(0.334, 0.334))(red).getpixel((0, 0)) == (0, 255, 0)
    flow.manual_seed(0)
    greys = [t.ColorJitter(0.4)(Image.new("L", (1, 1), 100)).getpixel((0, 0)) for _ in range(2000)]
    assert (min(greys), max(greys)) == (60, 139)


def test_rand_augment_picks_evenly_among_its_changes():
    image = noise(40, 60).point(lambda x: 20 + x * x // 300)
    pixels, enhancers = np.asarray(image), "Brightness Color Contrast Sharpness".split()
    shares = {image.tobytes(): 2, (pixels & 0xFE).tobytes(): 2}
    shares[np.where(pixels >= 178.5, 255 - pixels, pixels).tobytes()] = 2
    shares |= {f(image).tobytes(): 2 for f in (ImageOps.autocontrast, ImageOps.equalize)}
    for sign in (-1, 1):
        changed = [getattr(ImageEnhance, x)(image).enhance(1 + sign * 0.27) for x in enhancers]
        changed += [image.rotate(sign * 9)]
        changed += [image.rotate(0, translate=x) for x in ((sign * 8, 0), (0, sign * 5))]
        shears = (1, sign * 0.09, 0, 0, 1, 0), (1, 0, 0, sign * 0.09, 1, 0)
        changed += [image.transform(image.size, Image.AFFINE, x) for x in shears]
        shares |= {x.tobytes(): 1 for x in changed}
    flow.manual_seed(0)
    found = [t.RandAugment(1)(image).tobytes() for _ in range(2800)]
    assert set(found) == set(shares) and sum(shares.values()) == 28
    assert all(abs(found.count(x) - 100 * n) < 50 * n**0.5 for x, n in shares.items())


@pytest.mark.parametrize("mode", ["RGB", "L", "RGBA"])
def test_conversion_normalisation_and_layout_are_one_kernel(mode):
    image = noise(37, 50).convert(mode)
    planes = np.atleast_3d(np.asarray(image)).transpose(2, 0, 1).astype("f4") / np.float32(255)
    mean, std = (np.float32(x[: len(mode)]) for x in ([0.4, 0.5, 0.6, 0.1], [0.2, 0.3, 0.7, 1]))
    steps = t.ToTensor(), t.Normalize(mean.tolist(), std.tolist())
    t.Compose(steps)(image)
    before, together = launches(), t.Compose(steps)(image)
    assert launches() - before == 1 and together.is_contiguous()
    assert np.array_equal(together.numpy(), (planes - mean[:, None, None]) / std[:, None, None])
    assert np.array_equal(steps[0](image).numpy(), planes)
    assert flow.equal(steps[1](flow.tensor(planes)), together)


def test_to_tensor_keeps_other_dtypes_and_copies():
    array = np.arange(6.0).reshape(2, 3)
    assert t.ToTensor()(array).add_(1).tolist() == [(array + 1).tolist()]
    assert t.ToTensor()(Image.new("1", (1, 1), 1)).item() == 1
    assert t.ToTensor()(Image.new("I;16", (1, 1), 40000)).item() == 40000


def test_erasing_fills_one_rectangle():
    flow.manual_seed(0)
    image, areas, noisy = flow.full((3, 100, 130), 50.0), [], []
    for k in range(200):
        erased = t.RandomErasing(0.5, value=(1, 2, 3) if k % 2 else "random")(image).numpy()
        rows, columns = (np.flatnonzero((erased != 50).any(dims)) for dims in ((0, 2), (0, 1)))
        if len(rows):
            inside = erased[:, rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
            areas.append(inside[0].size / 13000)
            if k % 2:
                assert (inside.transpose(1, 2, 0) == [1, 2, 3]).all()
            else:
                noisy += inside.ravel().tolist()
    assert abs(len(areas) - 100) < 35 and 0.018 < min(areas) < 0.04 and 0.3 < max(areas) < 0.34
    assert abs(np.mean(noisy)) < 0.01 and abs(np.std(noisy) - 1) < 0.01 and image.min() == 50
    assert t.RandomErasing(1, inplace=True)(image) is image and image.min() == 0


def test_a_seed_repeats_a_recipe_and_it_pickles():
    crop = t.RandomResizedCrop(16, interpolation=BICUBIC)
    recipe = t.Compose([crop, t.RandAugment(), t.ColorJitter(0.4, 0.4, 0.4, 0.1), t.ToTensor()])
    found = []
    for seed, transform in ((1, recipe), (1, pickle.loads(pickle.dumps(recipe))), (2, recipe)):
        flow.manual_seed(seed)
        found.append(transform(noise(40, 30)).tolist())
    assert found[0] == found[1] != found[2]


# The counts are those that torchvision publishes.
@pytest.mark.parametrize(
    "depth, count",
    some([(18, 11689512), (34, 21797672), (50, 25557032), (101, 44549160), (152, 60192808)], 2),
)
def test_resnets_have_their_parameters(depth, count):
    assert sum(x.numel() for x in getattr(models, f"resnet{depth}")().parameters()) == count


@pytest.mark.parametrize(
    "call, kind, words",
    [
        (lambda: t.Resize(0), ValueError, "Resize: size must be .* not 0"),
        (lambda: t.Resize(10**6), ValueError, "at most 268,435,456 pixels"),
        (lambda: t.Resize(9000)(noise(1, 10)), ValueError, r"\(10, 1\) would become"),
        (lambda: t.Resize(2, "cubic"), TypeError, "interpolation must be .* not 'cubic'"),
        (lambda: t.Resize(2, "box")(flow.ones(3, 4, 4)), NotImplementedError, "by BOX"),
        (lambda: t.RandAugment()(flow.ones(3, 4, 4)), TypeError, "RandAugment: .* before ToTensor"),
        (lambda: t.Resize(2)(Image.new("RGB", (0, 3))), ValueError, "is empty"),
        (lambda: t.RandomResizedCrop(2, (1, 0.5)), ValueError, "scale must have its least value"),
        (lambda: t.RandomHorizontalFlip(2), ValueError, "p must be from 0 to 1, not 2"),
        (lambda: t.ColorJitter(hue=0.6), ValueError, "hue must be from 0 to 0.5"),
        (lambda: t.RandAugment(magnitude=31), ValueError, "magnitude must be from 0 to 30"),
        (lambda: t.RandAugment()(Image.new("P", (2, 2))), ValueError, "RGB or L, not P"),
        (lambda: t.RandomErasing(value="noise"), ValueError, "numbers or 'random', not 'noise'"),
        (lambda: t.Normalize(0, [1, 0]), ValueError, "std must not be zero"),
        (lambda: t.Normalize(0, 1)(noise(2, 2)), TypeError, "Normalize: .* after ToTensor"),
        (lambda: t.Normalize([0, 0, 0], 1)(flow.ones(1, 2, 2)), ValueError, "3 entries, .* 1 chan"),
        (lambda: t.Compose([t.ToTensor]), TypeError, r"transforms\[0\] must be .* an instance"),
        (lambda: models.resnet18(weights="DEFAULT"), NotImplementedError, "load_state_dict"),
    ],
)
def test_errors(call, kind, words):
    with pytest.raises(kind, match=words):
        call()


@pytest.mark.parametrize("height", [0, -3])
def test_a_crop_with_no_rows_never_reaches_the_resize_kernel(height):
    with pytest.raises(ValueError, match="resized_crop: height and width must be at least 1"):
        t.functional.resized_crop(noise(8, 8), 0, 0, height, 5, (4, 4))


def test_the_resize_function_checks_max_size():
    with pytest.raises(ValueError, match="max_size goes with one size"):
        t.functional.resize(noise(8, 8), (4, 20), max_size=10)
