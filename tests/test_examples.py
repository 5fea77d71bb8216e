import re

import numpy as np
import pytest
from PIL import Image

import flowjit as flow
from examples import shortest_paths
from tests.support import FULL, ROOT, python, ranks

pytestmark = pytest.mark.slow

DEMO = ROOT / "examples" / "mahalanobis.py"


def test_the_demo_classifies_the_wine_data():
    text = python(DEMO).stdout
    right, _, total = text.partition("Right on ")[2].split()[:3]
    assert int(right) > 0.9 * int(total)
    assert (
        "agree with NumPy" in text
        and "kernel @masked_fill_" in text
        and "Second pass: 0 compiled" in text
    )


@pytest.mark.parametrize("form", [np.float64, ">f4", np.float16, np.asfortranarray])
def test_the_demo_reads_a_users_table(form, tmp_path):
    rng = np.random.default_rng(0)
    labels = np.repeat([-1, 7], 20)
    table = np.column_stack(
        [rng.standard_normal((40, 3)) + labels[:, None] * 3, np.ones(40), labels]
    )
    table[3, 0], table[4, 1], table[:, 2] = np.nan, np.inf, np.nan
    np.save(
        tmp_path / "my table.npy", form(table) if form is np.asfortranarray else table.astype(form)
    )
    assert "Right on 20 of 20" in python(DEMO, tmp_path / "my table.npy").stdout


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: None, "No such file"),
        (lambda path: path.write_text("1,2,3\n4,5,6\n"), "cannot be read as a .npy file"),
        (lambda path: np.save(path, np.array([{}])), "cannot be read as a .npy file"),
        (lambda path: np.save(path, np.zeros(9)), "rows of real numbers"),
        (lambda path: np.save(path, np.full((9, 3), 0.5)), "last column"),
    ],
)
def test_the_demo_says_what_is_wrong_with_a_file(write, message, tmp_path):
    write(tmp_path / "table.npy")
    done = python(DEMO, tmp_path / "table.npy", check=False)
    assert done.returncode == 1 and message in done.stderr and "Traceback" not in done.stderr


def test_shortest_paths_agree_with_floyd_and_warshall():
    roads = shortest_paths.road_network(towns=90, reach=0.2)
    wanted = roads.numpy().copy()
    for via in range(90):
        wanted = np.minimum(wanted, wanted[:, via, None] + wanted[via])
    np.testing.assert_allclose(shortest_paths.shortest_paths(roads).numpy(), wanted, 1e-6)
    assert "min_plus  Gemm" in python(shortest_paths.__file__).stdout


@pytest.mark.parametrize("count", [1, 2] if FULL else [2])
def test_training_on_a_folder_resumes_bit_for_bit(count, tmp_path):
    rng = np.random.default_rng(0)
    for k in range(16):
        (folder := tmp_path / "my photos" / ("red", "blue")[k % 2]).mkdir(
            parents=True, exist_ok=True
        )
        pixels = rng.integers(0, 80, (50, 60, 3), "u1")
        pixels[..., 2 * (k % 2)] += 170
        Image.fromarray(pixels).save(folder / f"{k}.JPG")

    def train(name, epochs):
        given = (
            ROOT / "examples" / "train_folder.py",
            folder.parent,
            "--checkpoint",
            tmp_path / name,
        )
        given += "--epochs", epochs, "--size", 33, "--batch", 8 // count
        return (python(*given) if count == 1 else ranks(count, *given)).stdout

    losses = list(map(float, re.findall(r"loss ([\d.]+)", train("whole", 4))))
    assert len(losses) == 4 and losses[-1] < 0.7 * losses[0]
    assert "Epoch 2" in train("parts", 2) and "Epoch 2" not in train("parts", 4)
    whole, parts = (flow.load(tmp_path / name)["model"] for name in ("whole", "parts"))
    assert all(flow.equal(whole[key], parts[key]) for key in whole)
