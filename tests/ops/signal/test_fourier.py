import pytest
import torch
from ops.harness import call, check, check_error
from ops.images import noise

TRANSFORMS = ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"]


def signal_for(transform, *sizes):
    return noise(*sizes, dtype=torch.float32 if transform in ("rfft", "ihfft") else torch.complex64)


@pytest.mark.parametrize("length", [*range(1, 20), 49, 61, 64, 67, 134, 400, 1009, 2187, 3721, 4096, 30030, 100003])
def test_any_length(length):
    rows = 19 if length < 2000 else 1
    check("aten::fft_fft", noise(rows, length, dtype=torch.complex64), norm="ortho")
    check("aten::fft_rfft", noise(rows, length).double(), norm="ortho", rtol=0, atol=1e-13)
    check(
        "aten::fft_irfft",
        noise(rows, length // 2 + 1, dtype=torch.complex128),
        length,
        norm="ortho",
        rtol=0,
        atol=1e-13,
    )


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("sizes", [(40, 48), (33, 45), (1, 2310), (2, 4098), (17, 40000)])
def test_every_way_through_a_matrix(transform, sizes):
    x = signal_for(transform, *sizes)
    for length in (None, sizes[1] + 3):
        check(f"aten::fft_{transform}", x, length, -1, "ortho")
    check(f"aten::fft_{transform}", x.T.contiguous(), None, 0, "ortho", strides=False)
    check("aten::fft_ifft", x.real.contiguous(), norm="ortho")


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("norm", [None, "forward", "ortho"])
def test_dimensions_and_lengths(transform, norm):
    x = signal_for(transform, 3, 4, 5)
    for length, dim in [(None, -1), (7, 0), (2, 1)]:
        check(f"aten::fft_{transform}", x, length, dim, norm, strides=dim == -1)
    check(f"aten::fft_{transform}2", x, norm=norm, strides=False)
    for lengths, dims in [(None, None), ([6, -1], None), ([3, 4], [2, 0])]:
        check(f"aten::fft_{transform}n", x, lengths, dims, norm, strides=False)


def test_primitives_and_promotion():
    check("aten::_fft_r2c", noise(4, 6), [0, 1], 1, False, strides=False)
    check("aten::_fft_r2c", noise(4, 6), [1], 0, True)
    check("aten::_fft_c2c", noise(4, 6, dtype=torch.complex64), [0], 2, False)
    check("aten::_fft_c2r", noise(4, 6, dtype=torch.complex64), [1], 2, 11)
    check("aten::fft_fft", torch.arange(6))
    check("aten::fft_irfft", noise(2, 5))


def test_real_bins_have_no_imaginary_part():
    assert call("aten::fft_rfft", noise(3, 134)).imag[:, [0, -1]].count_nonzero() == 0


def test_helpers():
    for name in ("fftshift", "ifftshift"):
        check(f"aten::fft_{name}", noise(4, 5))
        check(f"aten::fft_{name}", noise(4, 5), [-1])
    for name in ("fftfreq", "rfftfreq"):
        check(f"aten::fft_{name}", 7, 0.25)
        check(f"aten::fft_{name}", 8, dtype=torch.float64)


@pytest.mark.parametrize(
    "options",
    [
        {"window": torch.hann_window(16)},
        {"hop_length": 3, "win_length": 11, "window": torch.hamming_window(11), "normalized": True},
        {"win_length": 10, "onesided": False},
        {"center": False, "hop_length": 5},
    ],
)
def test_stft_and_back(options):
    for x in (noise(100), noise(2, 61)):
        check("aten::stft.center", x, 16, **options, pad_mode="constant", return_complex=False)
        spectrum = check("aten::stft.center", x, 16, **options, return_complex=True)
        for length in (None, 50):
            check("aten::istft", spectrum, 16, **options, length=length)


def test_stft_of_complex_signals_and_aligned_windows():
    spectrum = check("aten::stft", noise(2, 40, dtype=torch.complex64), 8)
    check("aten::istft", spectrum, 8, return_complex=True, length=60)
    check("aten::stft", noise(40), 8, 2, 4, return_complex=True, align_to_window=True)


def test_refusals():
    check_error("aten::fft_fft", noise(4), 0, match="number of data points")
    check_error("aten::fft_irfft", noise(1), match="number of data points")
    check_error("aten::fft_fft", noise(4), norm="both", match="normalization")
    check_error("aten::fft_fftn", noise(4, 4), None, [0, -2], match="unique")
    check_error("aten::fft_rfft", noise(4, dtype=torch.complex64), match="real input")
    check_error("aten::stft", noise(4), 8, return_complex=True, match="n_fft")
    check_error("aten::istft", noise(5, 4, dtype=torch.complex64), 8, window=torch.zeros(8), match="overlap add")
