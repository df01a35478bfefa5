"""Passing tensors between PyTorch and the runtime without a copy."""

from typing import Any

import numpy as np
import torch

from modelrun import _native

DTYPE_CODES = {
    torch.uint8: 0,
    torch.int8: 1,
    torch.int16: 2,
    torch.int32: 3,
    torch.int64: 4,
    torch.float16: 5,
    torch.float32: 6,
    torch.float64: 7,
    torch.complex64: 9,
    torch.complex128: 10,
    torch.bool: 11,
    torch.bfloat16: 15,
}


def dtype_name(dtype: torch.dtype) -> str:
    if dtype not in DTYPE_CODES:
        raise _native.Error(f"modelrun has no dtype {dtype}")
    return str(dtype).removeprefix("torch.")


class SharedStorages:
    """Gives the runtime's views of PyTorch's tensors, which share a storage wherever the originals do."""

    def __init__(self) -> None:
        # Each entry holds PyTorch's storage too, so that its address stays taken.
        self._storages: dict[int, tuple[torch.UntypedStorage, _native.Tensor]] = {}
        self._tensors: dict[tuple[Any, ...], _native.Tensor] = {}

    def view(self, tensor: torch.Tensor) -> _native.Tensor:
        if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized or tensor.is_meta:
            raise _native.Error(
                "Only dense tensors that hold their values can be stored: no sparse, nested, quantized or meta ones"
            )
        tensor = tensor.detach().resolve_conj().resolve_neg()
        storage = tensor.untyped_storage()
        if storage._cdata not in self._storages:
            as_bytes = torch.empty(0, dtype=torch.uint8).set_(storage.cpu())
            self._storages[storage._cdata] = (storage, _native.Tensor(as_bytes))
        layout = (dtype_name(tensor.dtype), tuple(tensor.shape), tensor.stride(), tensor.storage_offset())
        key = (storage._cdata, *layout)
        if key not in self._tensors:
            self._tensors[key] = _native.view_storage(self._storages[storage._cdata][1], *layout)
        return self._tensors[key]

    def view_all(self, value: Any) -> Any:
        """Replaces the tensors inside lists, tuples and dicts."""
        return _map_leaves(lambda leaf: self.view(leaf) if isinstance(leaf, torch.Tensor) else leaf, value)


def to_torch(value: Any) -> Any:
    """Replaces the arrays in one of the runtime's results by PyTorch's tensors."""

    def convert(leaf: Any) -> Any:
        if isinstance(leaf, np.ndarray):
            return torch.from_numpy(leaf if leaf.flags.writeable else leaf.copy())
        return torch.from_dlpack(leaf) if isinstance(leaf, _native.Tensor) else leaf

    return _map_leaves(convert, value)


def _map_leaves(function: Any, value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _map_leaves(function, item) for key, item in value.items()}
    if isinstance(value, list):
        return [_map_leaves(function, item) for item in value]
    if isinstance(value, tuple):
        items = [_map_leaves(function, item) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
    return function(value)
