"""Fourier transforms and windows against PyTorch's. Its operator database has more small cases."""

import numpy as np
import pytest
import torch

import flowjit as flow
from tests.support import seeded, some

pytestmark = [
    pytest.mark.mostly_interpreted,
    pytest.mark.filterwarnings("ignore:A window was not provided"),
    pytest.mark.filterwarnings("ignore:stft with return_complex=False"),
]

KINDS = "fft", "ifft", "rfft", "irfft", "hfft", "ihfft"
NORMS = None, "backward", "forward", "ortho"


def signal(rng, shape, is_complex=False):
    real = rng.standard_normal(shape)
    return real + 1j * rng.standard_normal(shape) if is_complex else real


def input_for(rng, name, shape):
    is_complex = name.startswith(("irfft", "hfft")) or (name[:4] == "ifft" and len(shape) > 1)
    return signal(rng, shape, is_complex)


def assert_close(ours, theirs, tolerance=1e-12):
    ours, theirs = ours.detach().numpy(), theirs.detach().resolve_conj().numpy()
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    np.testing.assert_allclose(ours, theirs, 0, tolerance * np.abs(theirs).max(initial=1))


def with_gradients(lib, call, arrays):
    """The result, and the first and second gradients of a function of it that is not linear."""
    leaves = [lib.tensor(x, requires_grad=True) for x in arrays]
    found, rng = [call(lib, *leaves)], np.random.default_rng(0)
    latest = found[:]
    for _ in range(2):
        parts = [lib.view_as_real(x.clone()) if x.is_complex() else x for x in latest]
        loss = sum((x * x * lib.tensor(rng.standard_normal(tuple(x.shape)))).sum() for x in parts)
        found += (latest := lib.autograd.grad(loss, leaves, create_graph=True))
    return found


def assert_agree(call, *arrays):
    ours, theirs = (with_gradients(lib, call, arrays) for lib in (flow, torch))
    for pair in zip(ours, theirs, strict=True):
        assert_close(*pair)


# Each radix, primes, twice a prime, and each of those as a long row.
LENGTHS = *range(1, 33), 49, 97, 194, 400, 1009, 1283, 2048, 2566, 4410, 6561, 14406, 65536


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", KINDS)
def test_the_error_at_each_length(name, dtype):
    """NumPy's extended precision is the truth. The bound is in units of the dtype's epsilon."""
    rng = seeded()
    for n in some(LENGTHS, 16):
        bins = n // 2 + 1 if name in ("irfft", "hfft") else n
        x = input_for(rng, name, (35 if n < 500 else 2, bins))
        x = x.astype(np.result_type(dtype, np.complex64) if np.iscomplexobj(x) else dtype)
        exact = getattr(np.fft, name)(x.astype(np.result_type(x, np.longdouble)), n)
        ours = getattr(flow.fft, name)(flow.tensor(x), n).numpy()
        assert (
            ours.dtype == getattr(torch.fft, name)(torch.tensor(x), n).resolve_conj().numpy().dtype
        )
        assert np.linalg.norm(ours - exact) < 3 * np.finfo(dtype).eps * np.linalg.norm(exact), n


@pytest.mark.parametrize("name", KINDS)
def test_one_dimension(name):
    rng = seeded()
    for n, dim in [(None, -1), (1, 0), (2, 1), (7, 0), (11, 1), (22, -1), (2688, 2)]:
        norm = NORMS[rng.integers(4)]
        x = input_for(rng, name, (3, 6, 5))
        assert_agree(lambda lib, x: getattr(lib.fft, name)(x, n, dim, norm), x)  # noqa: B023


@pytest.mark.parametrize("name", KINDS)
def test_several_dimensions(name):
    rng = seeded()
    cases = [("2", {}), ("n", {}), ("n", {"s": (7, -1)}), ("2", {"s": (3, 9), "dim": (2, 0)})]
    for suffix, options in cases:
        full, x = name + suffix, input_for(rng, name, (4, 6, 5))
        options = options | {"norm": NORMS[rng.integers(4)]}
        assert_agree(lambda lib, x: getattr(lib.fft, full)(x, **options), x)  # noqa: B023


@pytest.mark.parametrize("n", [6, 7, 22, 6000])
def test_the_spectrum_of_a_real_signal_is_exactly_hermitian(n):
    spectrum = flow.fft.fft(flow.tensor(signal(seeded(), (3, n)))).numpy()
    assert np.array_equal(spectrum, np.roll(spectrum[:, ::-1], 1, 1).conj())
    assert not np.signbit(spectrum[:, 0].imag).any()


STFT = [
    {},
    {"hop_length": 3, "win_length": 5, "normalized": True},
    {"center": False, "onesided": False},
    {"hop_length": 5, "win_length": 7, "pad_mode": "constant"},
    {"pad_mode": "circular", "return_complex": False},
    {"win_length": 6, "center": False, "align_to_window": True},
]


@pytest.mark.parametrize("options", STFT, ids=str)
@pytest.mark.parametrize("shape", [(41,), (2, 40)])
def test_stft(shape, options):
    rng, options = seeded(), {"return_complex": True} | options
    window = signal(rng, options.get("win_length", 12))
    assert_agree(lambda lib, x, w: x.stft(12, window=w, **options), signal(rng, shape), window)
    assert_agree(lambda lib, x: lib.stft(x, 12, **options), signal(rng, shape))


def test_stft_of_a_complex_signal():
    rng = seeded()
    arrays = signal(rng, (2, 30), True), signal(rng, 9, True)
    assert_agree(lambda lib, x, w: lib.stft(x, 9, window=w), *arrays)


ISTFT = [
    (7, {}),
    (7, {"hop_length": 5, "win_length": 9, "normalized": True}),
    (7, {"center": False, "hop_length": 12}),
    (7, {"length": 17, "hop_length": 1}),
    (12, {"length": 11}),
    (12, {"return_complex": True}),
]


@pytest.mark.parametrize(("bins", "options"), ISTFT, ids=str)
@pytest.mark.parametrize("batch", [(), (2,)])
def test_istft(batch, bins, options):
    rng = seeded()
    spectra, window = (
        signal(rng, (*batch, bins, 13), True),
        rng.random(options.get("win_length", 12)),
    )
    assert_agree(lambda lib, x, w: x.istft(12, window=w + 0.5, **options), spectra, window)


def test_istft_pads_a_short_signal_and_says_so():
    x = signal(seeded(), (5, 4), True)
    with pytest.warns(UserWarning, match="istft: length is 20, so its last 10 samples are padded"):
        ours = flow.istft(flow.tensor(x), 8, length=20)
    with pytest.warns(UserWarning):
        assert_close(ours, torch.istft(torch.tensor(x), 8, length=20))


def test_a_compiled_filter_and_its_gradients():
    def filtered(lib, x, gains):
        window = lib.hann_window(22, dtype=x.dtype)
        spectra = lib.stft(x, 22, window=window, return_complex=True)
        return lib.istft(spectra * lib.fft.fftshift(gains)[:, None], 22, window=window)

    rng, compiled = seeded(), flow.compile(filtered)
    for _ in range(2):
        arrays = signal(rng, (2, 90)), signal(rng, 12)
        assert_agree(lambda lib, *x: (compiled if lib is flow else filtered)(lib, *x), *arrays)


@pytest.mark.parametrize("dim", [0, 2])
def test_vmap_and_a_jacobian(dim):
    def call(lib, x):
        frames = lib.stft(x, 4, window=lib.hamming_window(4, dtype=x.dtype), return_complex=True)
        return lib.fft.irfft2(lib.fft.rfft(x, 11, 0)), frames

    x = signal(seeded(), (3, 5, 6))
    ours = flow.vmap(lambda x: call(flow, x), dim)(flow.tensor(x))
    theirs = zip(*(call(torch, row) for row in torch.tensor(x).unbind(dim)), strict=True)
    for own, rows in zip(ours, theirs, strict=True):
        assert_close(own, torch.stack(rows))
    both = (
        lib.func.jacrev(lambda x, lib=lib: call(lib, x)[0])(lib.tensor(x[0]))
        for lib in (flow, torch)
    )
    assert_close(*both)


CALLS = """
    fft.fftfreq(7, 0.3); fft.fftfreq(6, dtype=lib.float64); fft.rfftfreq(7, 2); fft.fftfreq(0)
    fft.fftshift(x); fft.ifftshift(x); fft.ifftshift(x, 1); fft.fftshift(c, (0, -1))
    fft.fft(x.int()); fft.irfft(x); fft.fft(x[:, :0], 3); fft.fftn(x, dim=()); fft.fftn(x[0, 0])
    fft.rfft(x[:, 1:]); fft.ifft(c.t()[::2]); fft.fft(x[0].expand(4, 5)); fft.ifft(c.conj())
    fft.rfft(x, out=lib.empty(0, dtype=lib.complex64)); fft.fft2(x).view(-1); fft.rfft2(x).view(-1)
    hann_window(8); hann_window(1); hann_window(0); hamming_window(7, False, 0.6, 0.3)
    blackman_window(9, dtype=lib.float64); bartlett_window(6); bartlett_window(7, periodic=False)
    kaiser_window(8); kaiser_window(5, False, -2.0); hann_window(5, requires_grad=True).sqrt()
    signal.windows.exponential(1, center=3, sym=False); signal.windows.cosine(0)
    signal.windows.general_cosine(6, a=[0.3]); signal.windows.gaussian(6, std=2, sym=False)
    fft.fft(x, 0); fft.fft(x, -1); fft.fft(x, norm="a"); fft.fft(x.half()); fft.fft(x[0, 0])
    fft.fft(x[:, :0]); fft.rfft(c); fft.ihfft2(c); fft.irfft(c[:, :1]); fft.rfftn(x, dim=())
    fft.fftn(x, (2,), (0, 1)); fft.fftn(x, (2, 2, 2)); fft.fftn(x, dim=(0, -2)); fft.fft2(x[0])
    fft.fftn(x, (-2, 3)); fft.fft(x, out=lib.empty(0)); fft.fft(x, 2.0); fft.fft([1.0])
    fft.fftfreq(-1); fft.fftfreq(4, dtype=lib.int64); fft.fftshift(x, ()); fft.fftshift(x, 2)
    stft(x, 4); stft(c, 4, onesided=True); stft(c, 3); stft(c, 4, 1, 5); stft(c[None], 4)
    stft(c, 6, center=False); stft(c, 12); stft(c, 4, window=x[0])
    stft(x.int(), 4, return_complex=True); hann_window(2.0); fft.fftfreq(3, "1")
    stft(c, 4, align_to_window=False); istft(x, 4); istft(c, 4, 5); istft(c, 8); istft(c[:, :0], 4)
    istft(c, 4, return_complex=True); istft(c, 4, window=c[0, :4]); istft(c, 4, length=0)
    istft(c, 4, window=lib.hann_window(4), center=False); hann_window(-1)
    hann_window(3, dtype=lib.int64); signal.windows.hann(-1); signal.windows.gaussian(3, std=0)
    signal.windows.hann(3, dtype=lib.float16); signal.windows.kaiser(3, beta=-1)
"""


@pytest.mark.parametrize("text", [x.strip() for x in CALLS.strip().replace("\n", ";").split(";")])
def test_a_call_gives_the_same_result_or_the_same_kind_of_error(text):
    def call(lib):
        rng = np.random.default_rng(0)
        x, c = (lib.tensor(signal(rng, (3, 5), k).astype(t)) for k, t in enumerate("fF"))
        return eval(f"lib.{text}", {"lib": lib, "x": x * 3, "c": c})

    try:
        expected = call(torch)
    except (RuntimeError, ValueError, IndexError, TypeError) as error:
        name = text.partition("(")[0].removeprefix("signal.windows.")
        with pytest.raises(type(error), match=f"^{name}: "):
            call(flow)
    else:
        assert_close(call(flow), expected, 1e-6)
