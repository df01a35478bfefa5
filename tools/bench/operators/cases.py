"""The calls that the operator benchmark makes. Each is written once, for any dtype, size and layout."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor


@dataclass(frozen=True)
class Inputs:
    """Makes one variant's operands. A small variant has thousands of elements, and a large one about a million."""

    dtype: torch.dtype
    is_large: bool
    is_channels_last: bool

    def pick(self, small: Any, large: Any) -> Any:
        return large if self.is_large else small

    @property
    def side(self) -> int:
        return int(self.pick(64, 1024))

    def normal(self, *sizes: int) -> Tensor:
        return torch.randn(sizes or (self.side, self.side), dtype=self.dtype)

    def unit(self, *sizes: int) -> Tensor:
        return torch.rand(sizes or (self.side, self.side), dtype=self.dtype) * 0.98 + 0.01

    def complex(self, *sizes: int) -> Tensor:
        return torch.complex(self.normal(*sizes), self.normal(*sizes))

    def mask(self) -> Tensor:
        return self.normal() > 0

    def index(self, bound: int, *sizes: int) -> Tensor:
        return torch.randint(bound, sizes)

    def image(self, channels: int = 64) -> Tensor:
        image = self.normal(*self.pick((1, channels, 8, 8), (4, channels, 64, 64)))
        return image.contiguous(memory_format=torch.channels_last) if self.is_channels_last else image

    def square(self) -> Tensor:
        """Symmetric, positive and well conditioned."""
        n = self.pick(16, 384)
        a = self.normal(n, n)
        return a @ a.T / n + torch.eye(n, dtype=self.dtype)

    def tiny(self, n: int) -> Tensor:
        a = self.normal(self.pick(64, 16384), n, n)
        return a @ a.mT + torch.eye(n, dtype=self.dtype)

    def heads(self) -> Tensor:
        return self.normal(1, 4, self.pick(32, 1024), 64)

    def edges(self) -> tuple[Tensor, int, Tensor, Tensor]:
        """A graph's nodes, and the messages that its edges add to them."""
        nodes = self.pick(32, 4096)
        return self.normal(nodes, 32), 0, self.index(nodes, 8 * nodes), self.normal(8 * nodes, 32)


@dataclass(frozen=True)
class Case:
    name: str
    """The operator's, after `aten::`, and then any remark."""
    make: Callable[[Inputs], tuple[Any, ...]]
    compares: slice | None = None
    """The results that must equal PyTorch's, if not all: others are random, or the solver's choice."""


def _each(names: str, make: Callable[[Inputs], tuple[Any, ...]], compares: slice | None = None) -> list[Case]:
    return [Case(name.strip(), make, compares) for name in names.split(",")]


def _scattered(i: Inputs, *rest: Any) -> tuple[Any, ...]:
    nodes, dim, index, messages = i.edges()
    return nodes, dim, index[:, None].expand_as(messages), messages, *rest


def _bags(i: Inputs) -> tuple[Any, ...]:
    bags, length = i.pick((16, 8), (512, 200))
    return i.normal(5000, 64), i.index(5000, bags * length), torch.arange(bags) * length


def _masked_attention(i: Inputs) -> tuple[Any, ...]:
    query = i.heads()
    return query, i.heads(), i.heads(), i.normal(query.shape[2]).expand(*query.shape[:3], -1)


def _channels(i: Inputs) -> tuple[Tensor, Tensor]:
    return i.normal(64), i.unit(64)


def _lstm(i: Inputs) -> tuple[Any, ...]:
    steps, batch, width = i.pick((8, 1, 32), (32, 16, 256))
    weights = [i.normal(*sizes) / width for sizes in [(4 * width, width)] * 2 + [(4 * width,)] * 2]
    state = [i.normal(1, batch, width), i.normal(1, batch, width)]
    return i.normal(steps, batch, width), state, weights, True, 1, 0.0, False, False, False


_NOTHING = slice(0)

FAMILIES: dict[str, list[Case]] = {
    "pointwise": [
        *_each("add.Tensor, mul.Tensor, div.Tensor, maximum, atan2, lt.Tensor", lambda i: (i.normal(), i.normal())),
        *_each("exp, sin, tanh, sigmoid, erf, gelu, silu, softplus, relu, abs, floor", lambda i: (i.normal(),)),
        *_each("log, log1p, sqrt, rsqrt, acos, asinh", lambda i: (i.unit(),)),
        Case("pow.Tensor_Scalar", lambda i: (i.unit(), 2.5)),
        Case("add.Tensor, a row", lambda i: (i.normal(), i.normal(i.side))),
        Case("add.Tensor, transposed", lambda i: (i.normal(), i.normal().T)),
        Case("where.self", lambda i: (i.mask(), i.normal(), i.normal())),
        Case("masked_fill.Scalar", lambda i: (i.normal(), i.mask(), 0.0)),
        Case("clamp", lambda i: (i.normal(), -1.0, 1.0)),
        Case("mul.Tensor, complex", lambda i: (i.complex(), i.complex())),
        Case("abs, complex", lambda i: (i.complex(),)),
    ],
    "special": _each(
        "erfc, erfinv, lgamma, digamma, i0, special_erfcx, special_ndtri, special_i1, special_bessel_j0",
        lambda i: (i.unit(),),
    ),
    "reduction": [
        *_each("sum, max, linalg_vector_norm, var", lambda i: (i.normal(),)),
        *_each("sum.dim_IntList, amax, logsumexp, var.dim", lambda i: (i.normal(), [1])),
        *_each("argmax, cumsum, softmax.int, log_softmax.int", lambda i: (i.normal(), 1)),
        Case("sum.dim_IntList, columns", lambda i: (i.normal(), [0])),
        Case("sum.dim_IntList, threes", lambda i: (i.normal(i.side**2 // 4, 3), [1])),
        Case("max.dim, columns", lambda i: (i.normal(), 0)),
        Case("cumsum, columns", lambda i: (i.normal(), 0)),
        Case("softmax.int, columns", lambda i: (i.normal(), 0)),
    ],
    "shape": [
        Case("cat", lambda i: ([i.normal(), i.normal()], 1)),
        Case("stack, innermost", lambda i: ([i.normal(), i.normal()], 2)),
        Case("contiguous", lambda i: (i.normal().T,)),
        Case("flip", lambda i: (i.normal(), [1])),
        Case("roll", lambda i: (i.normal(), [3], [1])),
        Case("repeat", lambda i: (i.normal(), [2, 1])),
        Case("tril", lambda i: (i.normal(),)),
    ],
    "indexing": [
        Case("gather", lambda i: (i.normal(), 1, i.index(i.side, i.side, i.side))),
        Case("index_select", lambda i: i.edges()[:3]),
        Case("index.Tensor", lambda i: (i.edges()[0], [i.edges()[2]])),
        Case("index_add", Inputs.edges),
        Case("scatter_add", _scattered),
        Case("scatter_reduce.two, amax", lambda i: _scattered(i, "amax")),
        Case("scatter_reduce.two, mean", lambda i: _scattered(i, "mean")),
        Case("masked_select", lambda i: (i.normal(), i.mask())),
        Case("nonzero", lambda i: (i.normal().relu(),)),
        Case("embedding_bag", _bags, slice(1)),
        Case("searchsorted.Tensor", lambda i: (i.normal(i.side).sort()[0], i.normal(i.side, 64))),
    ],
    "sorting": [
        Case("sort", lambda i: (i.normal(i.side // 4, i.side),)),
        Case("topk", lambda i: (i.normal(), 8)),
        Case("topk, a quarter", lambda i: (i.normal(i.side // 4, i.side), i.side // 4)),
        Case("median.dim", lambda i: (i.normal(i.side // 4, i.side), 1)),
        Case("_unique2", lambda i: (i.index(1000, i.side**2 // 4).to(i.dtype),)),
    ],
    "random": _each("randn_like, rand_like, bernoulli", lambda i: (i.unit(),), _NOTHING),
    "product": [
        Case("linear", lambda i: (i.normal(i.side // 2, i.side), i.normal(), i.normal(i.side))),
        Case("mm", lambda i: (i.normal(i.side // 2, i.side), i.normal())),
        Case("mm, narrow", lambda i: (i.normal(16 * i.side, 32), i.normal(32, 32))),
        Case("mm, complex", lambda i: (i.complex(i.side // 2, i.side // 2), i.complex(i.side // 2, i.side // 2))),
        Case("mv", lambda i: (i.normal(), i.normal(i.side))),
        Case("dot", lambda i: (i.normal().flatten(), i.normal().flatten())),
        Case("bmm", lambda i: (i.normal(i.side // 16, 64, 64), i.normal(i.side // 16, 64, 64))),
        Case("bmm, 3x3", lambda i: (i.tiny(3), i.tiny(3))),
        Case("bmm, 4x4", lambda i: (i.tiny(4), i.tiny(4))),
        Case("bilinear", lambda i: (i.normal(2 * i.side, 64), i.normal(2 * i.side, 64), i.normal(64, 64, 64))),
        Case("einsum", lambda i: ("bi,bj,ijk->bk", [i.normal(i.side, 16), i.normal(i.side, 16), i.normal(16, 16, 16)])),
        Case("cdist", lambda i: (i.normal(i.side, 16), i.normal(i.side, 16))),
        Case("linalg_cross", lambda i: (i.tiny(3), i.tiny(3))),
    ],
    "factorisation": [
        *_each("linalg_inv, linalg_cholesky, linalg_slogdet, linalg_qr, linalg_svdvals", lambda i: (i.square(),)),
        *_each("linalg_eigvalsh", lambda i: (i.square(),)),
        Case("linalg_solve", lambda i: (i.square(), i.square())),
        Case("linalg_eigh", lambda i: (i.square(),), slice(1)),
        Case("linalg_svd", lambda i: (i.square(),), slice(1, 2)),
        Case("linalg_lstsq", lambda i: (i.square(), i.square()), slice(1)),
    ],
    "tiny matrices": [
        *_each("linalg_inv, linalg_det, linalg_cholesky, linalg_eigvalsh", lambda i: (i.tiny(3),)),
        Case("linalg_solve", lambda i: (i.tiny(4), i.tiny(4))),
        Case("linalg_svd", lambda i: (i.tiny(3),), slice(1, 2)),
    ],
    "signal": [
        Case("fft_rfft", lambda i: (i.normal(),)),
        Case("fft_fft2", lambda i: (i.complex(i.side // 2, i.side // 2),)),
        Case("fft_fft, one row", lambda i: (i.complex(i.side * 64),)),
        Case("stft", lambda i: (i.normal(i.side * 128), 512, 128, 512, i.unit(512), False, True, True)),
    ],
    "layer": [
        Case("layer_norm", lambda i: (i.normal(), [i.side], i.normal(i.side), i.normal(i.side))),
        Case("scaled_dot_product_attention", lambda i: (i.heads(), i.heads(), i.heads())),
        Case("scaled_dot_product_attention, expanded mask", _masked_attention),
        Case("cross_entropy_loss", lambda i: (i.normal(), i.index(i.side, i.side))),
        Case("lstm.input", _lstm),
    ],
    "image": [
        Case("conv2d", lambda i: (i.image(), i.normal(64, 64, 3, 3), i.normal(64), [1], [1])),
        Case("conv2d, depthwise", lambda i: (i.image(), i.normal(64, 1, 3, 3), None, [1], [1], [1], 64)),
        Case("conv_transpose2d.input", lambda i: (i.image(), i.normal(64, 16, 2, 2), None, [2])),
        Case("batch_norm", lambda i: (i.image(), *_channels(i), *_channels(i), False, 0.1, 1e-5, False)),
        Case("group_norm", lambda i: (i.image(), 8, *_channels(i))),
        *_each("max_pool2d, avg_pool2d", lambda i: (i.image(), [3], [2], [1])),
        Case("adaptive_avg_pool2d", lambda i: (i.image(), [1, 1])),
        Case("upsample_bilinear2d.vec", lambda i: (i.image(16), None, False, [2.0, 2.0])),
        Case("upsample_nearest2d.vec", lambda i: (i.image(16), None, [2.0, 2.0])),
        *_each("reflection_pad2d, constant_pad_nd", lambda i: (i.image(), [1, 1, 1, 1])),
        Case("pixel_shuffle", lambda i: (i.image(), 2)),
        Case("im2col", lambda i: (i.image(8), [3, 3], [1, 1], [1, 1], [1, 1])),
        Case("grid_sampler_2d", lambda i: (x := i.image(16), i.unit(*x[:, 0].shape, 2) * 2 - 1, 0, 0, False)),
    ],
}


@dataclass(frozen=True)
class Variant:
    family: str
    case: Case
    inputs: Inputs

    @property
    def operator(self) -> str:
        return self.case.name.partition(",")[0]

    @property
    def name(self) -> str:
        dtype = str(self.inputs.dtype).removeprefix("torch.")
        layout = ", channels-last" if self.inputs.is_channels_last else ""
        return f"{self.family}: {self.case.name}, {dtype}, {self.inputs.pick('small', 'large')}{layout}"

    def arguments(self) -> tuple[Any, ...]:
        torch.default_generator.manual_seed(0)
        return self.case.make(self.inputs)


VARIANTS = {
    variant.name: variant
    for family, cases in FAMILIES.items()
    for case in cases
    for dtype in (torch.float32, torch.float64)
    for is_large in (False, True)
    for is_channels_last in {False, family == "image"}
    for variant in [Variant(family, case, Inputs(dtype, is_large, is_channels_last))]
}
