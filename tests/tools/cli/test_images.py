"""JPEG and PNG inputs, against Pillow."""

import io
import struct
import subprocess
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps


@pytest.fixture
def photo():
    return Image.fromarray(np.random.default_rng(0).integers(256, size=(5, 7, 4), dtype="u1")).resize((45, 30))


def decoded(cli, path):
    cli(cli.identity(), "--input", path, "--output", "y.npy")
    return np.load("y.npy")


def chunk(kind, contents):
    return struct.pack(">I", len(contents)) + kind + contents + struct.pack(">I", zlib.crc32(kind + contents))


def png(width, height, depth, colours, rows, interlaced=0):
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, colours, 0, 0, interlaced))
    data = zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", data) + chunk(b"IEND", b"")


@pytest.mark.parametrize(
    ("kind", "mode", "options"),
    [
        *(("PNG", mode, {}) for mode in ("RGB", "RGBA", "L", "LA", "P", "1")),
        ("PNG", "P", {"transparency": 3}),
        *(("JPEG", mode, {}) for mode in ("RGB", "L", "CMYK")),
        ("JPEG", "RGB", {"progressive": True, "subsampling": 0}),
    ],
)
def test_every_kind_of_colour(cli, photo, kind, mode, options):
    photo.convert(mode).save("photo", kind, **options)
    np.testing.assert_allclose(decoded(cli, "photo"), Image.open("photo").convert("RGB"), atol=int(mode == "CMYK"))


@pytest.mark.parametrize("name", ["a.jpg", "a.png"])
def test_every_orientation(cli, photo, name):
    for orientation in range(10):
        exif = Image.Exif()
        exif[0x112], exif.endian = orientation, "<>"[orientation % 2]
        photo.convert("RGB").save(name, exif=exif)
        assert np.array_equal(decoded(cli, name), ImageOps.exif_transpose(Image.open(name)))


def test_sixteen_bits_and_interlacing(cli):
    samples = np.random.default_rng(0).integers(65536, size=(9, 10, 3)).astype(">u2")
    steps = [(0, 8, 0, 8), (0, 8, 4, 8), (4, 8, 0, 4), (0, 4, 2, 4), (2, 4, 0, 2), (0, 2, 1, 2), (1, 2, 0, 1)]
    passes = [row for top, down, left, across in steps for row in samples[top::down, left::across]]
    Path("colour.png").write_bytes(png(10, 9, 16, 2, passes, interlaced=1))
    Path("grey.png").write_bytes(png(10, 9, 16, 0, samples[..., 0]))
    assert np.array_equal(decoded(cli, "colour.png"), samples >> 8)
    assert np.array_equal(decoded(cli, "grey.png"), samples[..., [0, 0, 0]] >> 8)


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_pipes_and_damage(cli, photo, kind):
    photo.convert("RGB").save(contents := io.BytesIO(), kind)
    whole = contents.getvalue()
    subprocess.run(["modelrun", cli.identity(), "-i", "/dev/stdin", "-o", "y.npy"], input=whole, check=True)
    assert np.array_equal(np.load("y.npy"), Image.open(contents))
    for length in (8, 30, len(whole) - 100):
        Path("cut").write_bytes(whole[:length])
        assert "cannot read 'cut': it " in cli.error("model.pkg", "--input", "cut")


def test_too_many_pixels(cli):
    Path("huge.png").write_bytes(png(100_000, 100_000, 8, 2, []))
    assert "the limit is 128,000,000" in cli.error(cli.identity(), "--input", "huge.png")


def test_a_model_that_cannot_prepare_an_image_says_so(cli, photo):
    photo.save("a.png")
    assert "no method 'preprocess'" in cli.error(cli.digits, "--input", "a.png")
