"""nn.TransformerEncoder as it runs in inference, where it skips padded positions and gives zeros for them."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch


@contextlib.contextmanager
def padding_as_in_inference() -> Iterator[None]:
    """Export never takes that path, so its effect is traced with ordinary operators."""
    original = torch.nn.TransformerEncoder.forward

    @functools.wraps(original)
    def traced(
        encoder: Any, src: Any, mask: Any = None, src_key_padding_mask: Any = None, is_causal: Any = None
    ) -> Any:
        if mask is not None or src_key_padding_mask is None or not _skips_padding(encoder, src):
            return original(encoder, src, mask, src_key_padding_mask, is_causal)
        padded = src_key_padding_mask != 0
        skipped = torch.arange(src.shape[1], device=src.device) >= (~padded).sum(1, keepdim=True)
        hidden = skipped
        if getattr(encoder, "mask_check", True):
            # Unless all the padding comes last, the whole batch takes the usual path.
            skipped = skipped & (skipped == padded).all()
            hiding = -torch.inf if src_key_padding_mask.is_floating_point() else True
            hidden = src_key_padding_mask.masked_fill(skipped, hiding)
        blank = skipped.unsqueeze(2)
        with encoder.layers[-1].register_forward_hook(lambda _layer, _args, result: result.masked_fill(blank, 0)):
            return original(encoder, src.masked_fill(blank, 0), None, hidden, is_causal)

    with mock.patch.object(torch.nn.TransformerEncoder, "forward", traced):
        yield


def _skips_padding(encoder: Any, src: torch.Tensor) -> bool:
    return (
        torch.backends.mha.get_fastpath_enabled()
        and getattr(encoder, "use_nested_tensor", False)
        and not encoder.layers[0].training
        and src.dim() == 3
        and not torch.is_autocast_enabled()
    )
