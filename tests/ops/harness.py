"""Holds one operator of the runtime against eager PyTorch's.

    check("aten::add.Tensor", a, b, alpha=2)
    check_error("aten::add.Tensor", torch.ones(2), torch.ones(3), match="must match")

Arguments are PyTorch's own objects. They are never changed, because each side works on its own copy.
"""

import modelrun
import pytest
import torch
from modelrun.converter.tensors import SharedStorages, to_torch
from ops.on_device import call_on_gpu
from torch.utils._pytree import tree_leaves, tree_map_only

# The GPU check also runs beside older releases, which lack a few operators and differ in a few corners.
HAS_RECENT_TORCH = torch.__version__ >= "2.13"
# Set by pytest's --device option.
ON_GPU = False


def torch_operator(full_name):
    namespace, _, rest = full_name.partition("::")
    name, _, overload = rest.partition(".")
    return getattr(getattr(getattr(torch.ops, namespace), name), overload or "default")


def call(name, /, *args, **kwargs):
    """Runs the runtime's operator on the tensors' own memory, and returns PyTorch tensors."""
    if ON_GPU:
        return call_on_gpu(name, args, kwargs)
    args, kwargs = SharedStorages().view_all((args, kwargs))
    return to_torch(modelrun.call_op(name, *args, **kwargs))


def check(name, /, *args, rtol=None, atol=None, strides=True, values=True, noncontiguous=True, **kwargs):
    """Compares results, their dtypes, sizes, strides and aliasing, and what was written to the arguments.

    It then does so again, strides apart, with the tensors spread out in memory, unless PyTorch refuses those.
    `values=False` is for random and uninitialised results. Returns the runtime's first result.
    """
    if (rtol is None) != (atol is None):
        rtol, atol = rtol or 0.0, atol or 0.0
    tolerances = {"rtol": rtol, "atol": atol} if values else None
    result = _compare(name, (args, kwargs), tolerances, strides)
    if noncontiguous and any(tensor.numel() > 1 for tensor in _tensors((args, kwargs))):
        spread = tree_map_only(torch.Tensor, _spread_out, (args, kwargs))
        if _torch_accepts(name, _copy(spread)):
            _compare(name, spread, tolerances, strides=False, note=" on non-contiguous inputs")
    return result


def check_error(name, /, *args, match=None, **kwargs):
    """Both must refuse the arguments, the runtime with a message that `match` is found in."""
    assert name in modelrun.operators(), f"{name} is not registered"
    assert not _torch_accepts(name, _copy((args, kwargs))), f"PyTorch's {name} accepts these arguments"
    args, kwargs = _copy((args, kwargs))
    with pytest.raises(modelrun.Error, match=match):
        call(name, *args, **kwargs)


def _tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def _copy(tree):
    """Copies whole storages, so that strides, offsets and sharing stay."""
    storages = {}

    def copy(tensor):
        tensor = tensor.detach().resolve_conj().resolve_neg()
        original = tensor.untyped_storage()
        _, storage = storages.setdefault(original._cdata, (original, original.clone()))
        return torch.empty(0, dtype=tensor.dtype).set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())

    return tree_map_only(torch.Tensor, copy, tree)


def _spread_out(tensor):
    """The same values at an offset, with a gap after each that holds something conspicuous."""
    filler = torch.nan if tensor.is_floating_point() or tensor.is_complex() else 99
    return torch.full((*tensor.shape, 2), filler).to(tensor.dtype).select(-1, 1).copy_(tensor.detach())


def _torch_accepts(name, arguments):
    operator = torch_operator(name)
    try:
        operator(*arguments[0], **arguments[1])
    except (RuntimeError, IndexError, ValueError, TypeError, ZeroDivisionError):
        return False
    return True


def _viewed_argument(result, arguments):
    """The index of the first argument whose storage holds `result`, or None."""
    for index, argument in enumerate(arguments):
        storage = argument.untyped_storage()
        if 0 <= result.data_ptr() - storage.data_ptr() < storage.nbytes():
            return index
    return None


def _significant_strides(tensor):
    return [stride for stride, size in zip(tensor.stride(), tensor.shape, strict=True) if size > 1]


def _assert_equal(actual, expected, tolerances, what):
    if not isinstance(expected, torch.Tensor):
        assert type(actual) is type(expected) or isinstance(expected, torch.dtype | torch.device), f"{what}: {actual!r}"
        if isinstance(expected, str):
            assert actual == expected, what
            return
    else:
        assert isinstance(actual, torch.Tensor), f"{what} is {actual!r}, not a tensor"
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), what
    if tolerances is not None:
        torch.testing.assert_close(actual, expected, **tolerances, equal_nan=True, msg=lambda text: f"{what}: {text}")


def _compare(name, arguments, tolerances, strides, note=""):
    ours, theirs = _copy(arguments), _copy(arguments)
    expected = torch_operator(name)(*theirs[0], **theirs[1])
    actual = call(name, *ours[0], **ours[1])

    actual_leaves, expected_leaves = tree_leaves(actual), tree_leaves(expected)
    assert len(actual_leaves) == len(expected_leaves), f"{name}{note} gave {actual!r}, not {expected!r}"
    for index, (got, wanted) in enumerate(zip(actual_leaves, expected_leaves, strict=True)):
        what = f"result {index} of {name}{note}"
        _assert_equal(got, wanted, tolerances, what)
        if not isinstance(wanted, torch.Tensor) or wanted.numel() == 0:
            continue
        # A resized `out` argument has left the memory that it was given.
        if all(mine.shape == other.shape for mine, other in zip(_tensors(ours), _tensors(theirs), strict=True)):
            viewed = _viewed_argument(got, _tensors(ours)), _viewed_argument(wanted, _tensors(theirs))
            assert viewed[0] == viewed[1], f"{what} views argument {viewed[0]}, and PyTorch's {viewed[1]}"
        if strides:
            assert _significant_strides(got) == _significant_strides(wanted), f"the strides of {what}"

    for index, (got, wanted) in enumerate(zip(_tensors(ours), _tensors(theirs), strict=True)):
        if (got.shape, got.stride()) == (wanted.shape, wanted.stride()):
            _assert_equal(
                _whole_storage(got), _whole_storage(wanted), tolerances, f"argument {index} after {name}{note}"
            )
    return actual


def _whole_storage(tensor):
    return torch.empty(0, dtype=tensor.dtype).set_(tensor.untyped_storage())
