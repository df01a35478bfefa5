"""Images and recordings, from files or from memory."""

import contextlib
import os
import wave
from typing import Any

import numpy as np

from modelrun._native import Error
from modelrun.pipelines.base import require

# The command line's limit too.
_MAX_PIXELS = 128_000_000


def _is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def read_image(source: Any) -> Any:
    """uint8 [height, width, 3], from such an array, a Pillow image or a file."""
    if not _is_path(source) and not hasattr(source, "getexif"):
        pixels = np.asarray(source)
        if pixels.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[2] != 3:
            raise Error(f"An image is uint8 [height, width, 3], and this is {pixels.dtype} {list(pixels.shape)}")
        return pixels
    images, operations = require("PIL.Image"), require("PIL.ImageOps")
    try:
        # Of Pillow's other formats, some start outside programs.
        formats = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF")
        with images.open(source, formats=formats) if _is_path(source) else contextlib.nullcontext(source) as image:
            if image.width * image.height > _MAX_PIXELS:
                raise ValueError(f"it has {image.width} by {image.height} pixels, and the limit is {_MAX_PIXELS:,}")
            upright = operations.exif_transpose(image)
            if upright.mode.startswith("I;16"):
                upright = images.fromarray((np.asarray(upright) >> 8).astype(np.uint8))
            return np.array(upright.convert("RGB"))
    except (OSError, ValueError, SyntaxError, images.DecompressionBombError) as error:
        raise Error(f"Cannot read the image{f' {os.fspath(source)!r}' if _is_path(source) else ''}: {error}") from None


def read_audio(source: Any, rate: int) -> Any:
    """Mono float32 samples, from such an array, which must have that rate, or from a WAV file."""
    samples = _read_wave(os.fspath(source), rate) if _is_path(source) else np.asarray(source)
    if samples.dtype.kind != "f" or samples.ndim != 1 or samples.size == 0:
        raise Error(
            f"A recording is a row of float samples at {rate} Hz, and this is {samples.dtype} {list(samples.shape)}"
        )
    if not np.isfinite(samples).all():
        raise Error("The recording holds NaN or an infinity")
    return samples.astype(np.float32)


def _read_wave(path: str, rate: int) -> Any:
    try:
        with wave.open(path) as reader:
            channels, width, own_rate, frames = reader.getparams()[:4]
            data = reader.readframes(frames)
    except (OSError, EOFError, RuntimeError, wave.Error) as error:
        raise Error(f"Cannot read {path!r} as a WAV file of integer samples: {error or 'it is truncated'}") from None
    frames = len(data) // (channels * width)
    if frames == 0 or width > 4 or own_rate < 1000:
        raise Error(f"Cannot read {path!r}: it has {frames} samples of {8 * width} bits at {own_rate} Hz")
    # Each sample becomes the upper bytes of an int32. Only those of one byte are unsigned.
    wide = np.zeros((frames * channels, 4), np.uint8)
    wide[:, 4 - width :] = np.frombuffer(data, np.uint8, wide.shape[0] * width).reshape(-1, width)
    wide[:, 3] ^= 0x80 if width == 1 else 0
    samples = wide.view("<i4").reshape(frames, channels).mean(1) / 2**31
    if own_rate == rate:
        return samples
    count = max(round(frames * rate / own_rate), 1)
    return np.fft.irfft(np.fft.rfft(samples), count) * (count / frames)
