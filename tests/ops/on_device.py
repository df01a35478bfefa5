"""Runs an operator on a GPU as if on PyTorch's own CPU tensors, so that the same tests serve for both."""

import modelrun
import torch
from modelrun._native import view_storage
from modelrun.converter.tensors import dtype_name, to_torch
from torch.utils._pytree import tree_leaves, tree_map_only

# Their results, or some of them, are on the CPU in PyTorch too.
_TO_THE_HOST = (
    "aten::cpu",
    "aten::to.",
    "aten::_to_copy",
    "aten::_shape_as_tensor",
    "aten::_pack",
    "aten::_pad_packed",
)
_SCHEMAS = modelrun.operators()


class _Mirror:
    """Copies of whole storages, so that strides, offsets and sharing are the same on the device."""

    def __init__(self):
        self.storages = {}
        self.views = {}

    def to_device(self, tensor):
        tensor = tensor.detach().resolve_conj().resolve_neg()
        storage = tensor.untyped_storage()
        if storage._cdata not in self.storages:
            host = torch.empty(0, dtype=torch.uint8).set_(storage)
            self.storages[storage._cdata] = host, modelrun.Tensor(host).to("cuda")
        layout = dtype_name(tensor.dtype), tuple(tensor.shape), tensor.stride(), tensor.storage_offset()
        return self.views.setdefault((storage._cdata, *layout), view_storage(self.storages[storage._cdata][1], *layout))

    def bring_back_writes(self):
        for host, device in self.storages.values():
            host.copy_(torch.from_dlpack(device.to("cpu")))

    def to_host(self, tensor):
        dtype, shape, strides = getattr(torch, tensor.dtype), tensor.shape, tensor.stride()
        if tensor.device == "cpu":
            return torch.from_dlpack(tensor)
        if 0 in shape:
            return torch.empty_strided(shape, strides, dtype=dtype)
        for host, device in self.storages.values():
            if 0 <= (offset := tensor.data_ptr() - device.data_ptr()) < host.numel():
                return torch.empty(0, dtype=dtype).set_(
                    host.untyped_storage(), offset // dtype.itemsize, shape, strides
                )
        extent = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
        flat = modelrun.call_op("aten::as_strided", tensor, [extent], [1])
        return torch.from_dlpack(flat.to("cpu")).as_strided(shape, strides)


def call_on_gpu(name, args, kwargs):
    mirror = _Mirror()
    args, kwargs = tree_map_only(torch.Tensor, mirror.to_device, (args, kwargs))
    if "Device? device" in _SCHEMAS.get(name, "") and (not mirror.storages or "space." in name):
        kwargs = {"device": "cuda", **kwargs}
    try:
        result = modelrun.call_op(name, *args, **kwargs)
    finally:
        mirror.bring_back_writes()
    if mirror.storages and "device" not in kwargs and not name.startswith(_TO_THE_HOST):
        devices = {leaf.device for leaf in tree_leaves(result) if hasattr(leaf, "__dlpack__")}
        assert devices <= {"cuda:0"}, f"{name} left its result on {devices}"
    return to_torch(tree_map_only(modelrun.Tensor, mirror.to_host, result))
