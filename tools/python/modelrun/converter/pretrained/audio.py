"""The method `preprocess` of a speech recogniser."""

from typing import Any

import numpy as np
import torch

from modelrun._native import Error, Module
from modelrun.converter.export.written import MethodWriter
from modelrun.converter.graph_text import Variable
from modelrun.converter.pretrained.plan import require_same

# In decades of power: how far below the loudest a value may be, and what is then added and divided by.
_RANGE, _SHIFT = 8.0, 4.0


class LogMel:
    """A log-mel spectrogram of at least one window, with the filters and sizes of a feature extractor."""

    def __init__(self, extractor: Any) -> None:
        if not all(hasattr(extractor, name) for name in ("mel_filters", "n_fft", "hop_length", "n_samples")):
            raise Error(f"Only log-mel features over a fixed window are supported, not {type(extractor).__name__}'s")
        self.sampling_rate: int = extractor.sampling_rate
        self.window: int = extractor.n_samples
        self._extractor = extractor

    def write(self, method: MethodWriter) -> Variable:
        """From mono samples to [1, mels, frames]."""
        tensor, extractor = method.tensor, self._extractor
        samples = tensor("to.dtype", method.tensor_argument("audio", "float32", ["samples"]), torch.float32)
        missing = method.number("max", method.number("sub", self.window, method.size(samples, 0)), 0)
        padded = tensor("constant_pad_nd", samples, [0, missing])
        taper = torch.hann_window(extractor.n_fft)
        settings = (extractor.n_fft, extractor.hop_length, None, taper, True, "reflect", False, None, True)
        spectrum = tensor("slice.Tensor", tensor("stft.center", padded, *settings), 1, 0, -1)
        power = tensor("pow.Tensor_Scalar", tensor("abs", spectrum), 2)
        filters = torch.tensor(extractor.mel_filters.T, dtype=torch.float32)
        decades = tensor("log10", tensor("clamp_min", tensor("mm", filters, power), 1e-10))
        decades = tensor("maximum", decades, tensor("sub.Scalar", tensor("max", decades), _RANGE))
        scaled = tensor("div.Scalar", tensor("add.Scalar", decades, _SHIFT), _SHIFT)
        return method.in_module_dtype(tensor("unsqueeze", scaled, 0))

    def original(self, samples: Any) -> torch.Tensor:
        options = {"truncation": False, "padding": "longest"} if len(samples) > self.window else {}
        return self._extractor(samples, sampling_rate=self.sampling_rate, return_tensors="pt", **options).input_features

    def sample_sound(self, length: int) -> Any:
        """A rising tone that swells and fades, over faint noise."""
        time = np.arange(length) / self.sampling_rate
        noise = np.random.default_rng(length).normal(0, 0.01, length)
        return (0.3 * np.sin(3 * time) * np.sin(600 * time * (1 + time)) + noise).astype(np.float32)

    def verify(self, loaded: Module) -> None:
        for samples in map(self.sample_sound, (self.window // 7, self.window * 5 // 4 + 3)):
            require_same(loaded.preprocess(samples), self.original(samples), "the spectrogram")
