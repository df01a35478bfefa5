"""Launches each of our kernels on awkward sizes and compares with the CPU, quickly enough for compute-sanitizer.

It needs NumPy alone, so that the sanitizer sees nothing of PyTorch's.
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import modelrun
import numpy as np

MODELS = Path(__file__).parents[2] / "models"


def _calls() -> Iterator[tuple[Any, ...]]:
    random = np.random.default_rng(0)
    for dtype in (np.float32, np.float16, np.float64):

        def noise(*sizes: int, dtype: Any = dtype) -> np.ndarray:
            return random.standard_normal(sizes).astype(dtype)

        images, rows = noise(2, 6, 7, 5), noise(5, 301)
        yield "add.Tensor", images, noise(7, 1)
        yield "gelu", rows
        yield "softmax.int", rows, 1
        yield "layer_norm", rows, [301], noise(301), noise(301)
        yield "max.dim", noise(40_001), 0
        yield "mean.dim", images, [0]
        yield "cumsum", images, 2
        yield "cumsum", np.ones(2049, dtype), 0
        yield "topk", np.arange(1505).reshape(5, 301).astype(dtype), 3
        yield "max_pool2d_with_indices", images, [3, 3], [2, 2], [1, 1]
        yield "upsample_bilinear2d", images, [9, 11], False
        yield "index_add", rows, 0, np.array([4, 0, 4]), noise(3, 301)
        yield "index.Tensor", rows, [None, np.array([300, -1, 0])]
        yield "nonzero", rows > 1
        yield "linear", rows, noise(9, 301) / 17, noise(9)
        yield "conv2d", images, noise(6, 1, 3, 3) / 3, noise(6), [1, 1], [1, 1], [1, 1], 6
        yield "conv2d", images, noise(5, 6, 3, 3) / 7, None, [2, 2], [1, 1]
        for queries in (1, 19):
            keys = noise(1, 2, 270, 72)
            mask = random.random((queries, 270)) < 0.5
            mask[-1] = queries == 1
            # cuDNN takes a shape only when it comes again.
            yield from [("scaled_dot_product_attention", noise(1, 2, queries, 72), keys, keys, mask)] * 2


def _moved(value: Any, device: str) -> Any:
    if isinstance(value, list):
        return [_moved(item, device) for item in value]
    return modelrun.Tensor(value).to(device) if isinstance(value, np.ndarray) else value


def _assert_close(actual: Any, expected: Any, name: str) -> None:
    for got, wanted in zip(actual, expected, strict=True) if isinstance(expected, tuple) else [(actual, expected)]:
        tolerance = 1e-2 if wanted.dtype == np.float16 else 1e-4
        np.testing.assert_allclose(np.asarray(got), wanted, tolerance, tolerance, err_msg=name)


def run(device: str) -> None:
    for name, *arguments in _calls():
        expected = modelrun.call_op(f"aten::{name}", *arguments)
        _assert_close(modelrun.call_op(f"aten::{name}", *_moved(arguments, device)), expected, name)
    module, digit = modelrun.load(MODELS / "digits.pkg"), np.load(MODELS / "digit.npy")
    expected = module(digit)
    module.to(device)
    for turn in ("plain", "captured", "replayed"):
        _assert_close(module(_moved(digit, device)), expected, turn)


if __name__ == "__main__":
    run(sys.argv[1])
