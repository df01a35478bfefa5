"""The OpInfo entries that are in scope, and their samples."""

import dataclasses
import random
import re

import numpy
import torch
from torch.testing._internal import common_methods_invocations as database
from torch.testing._internal.common_utils import noncontiguous_like
from torch.utils._pytree import tree_flatten, tree_map_only

# OpInfo reseeds PyTorch around each random operator, which no exported program can do. Both sides are seeded once.
database.wrapper_set_seed = lambda function, *args, **kwargs: function(*args, **kwargs)

_OUT_OF_SCOPE = re.compile(r"(sparse|signal|masked)\.|jiterator|(.*\.)?_")
ENTRIES = {entry.full_name: entry for entry in database.op_db if not _OUT_OF_SCOPE.match(entry.name)}


# Eager PyTorch returns uninitialised memory from the losses, and the input's own shape from the last.
_FAULTY_ON_AN_EMPTY_BATCH = {
    "nn.functional.multi_margin_loss",
    "nn.functional.multilabel_margin_loss",
    "nn.functional.pixel_unshuffle",
}


@dataclasses.dataclass
class Sample:
    """One call, with its tensors apart so that others can take their place."""

    entry: object
    leaves: list
    structure: object

    @classmethod
    def of(cls, entry, given):
        return cls(entry, *tree_flatten(((given.input, *given.args), given.kwargs)))

    @property
    def tensors(self):
        return [leaf for leaf in self.leaves if isinstance(leaf, torch.Tensor)]

    def run(self, tensors):
        remaining = iter(tensors)
        leaves = [next(remaining) if isinstance(leaf, torch.Tensor) else leaf for leaf in self.leaves]
        args, kwargs = self.structure.unflatten(leaves)
        return self.entry(*args, **kwargs)

    def mapped(self, function):
        return dataclasses.replace(self, leaves=tree_map_only(torch.Tensor, function, self.leaves))

    def runs_eagerly(self, prepare=None):
        try:
            self.run([(prepare or copy_of)(tensor) for tensor in self.tensors])
        except Exception:
            return False
        return True

    def __str__(self):
        return describe(self.structure.unflatten(self.leaves))


def seed_pytorch(seed):
    """Far quicker than torch.manual_seed, which records a stack for each kind of device."""
    torch.default_generator.manual_seed(seed)


def describe(arguments):
    def brief(tensor):
        return f"{str(tensor.dtype)[6:]}{list(tensor.shape)}{'' if tensor.is_contiguous() else tensor.stride()}"

    return str(tree_map_only(torch.Tensor, brief, arguments)).replace("'", "")


def copy_of(tensor):
    """With the same strides and offset, over a copy of the whole storage."""
    if tensor.layout != torch.strided or tensor.is_meta:
        return tensor.clone()
    tensor = tensor.detach().resolve_conj().resolve_neg()
    storage = tensor.untyped_storage().clone()
    return torch.empty(0, dtype=tensor.dtype).set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())


def spread_out(tensor):
    return noncontiguous_like(copy_of(tensor))


def reads_storage(entry):
    """Whether the result depends on where the elements lie, and not only on their values."""
    return entry.name.startswith(("as_strided", "resize"))


def has_defined_values(entry):
    return not re.search(r"(^|_)empty|^resize", entry.name)


def _emptied(sample):
    """The same call on a batch of none."""
    batch = sample.tensors[0].shape[:1]
    return sample.mapped(lambda tensor: tensor[:0] if tensor.shape[:1] == batch else tensor)


def samples_of(entry, dtype, limit, requires_grad=False):
    """A seeded choice of at most `limit` of OpInfo's samples, and up to two of them again with an empty batch."""
    if dtype not in entry.supported_dtypes("cpu"):
        return []
    # The entry's own method would search the stack, and reseed, for every sample.
    seed_pytorch(0)
    random.seed(0)
    numpy.random.seed(0)
    samples = list(entry.sample_inputs_func(entry, "cpu", dtype, requires_grad))
    if len(samples) > limit:
        samples = random.Random(f"{entry.full_name} {dtype}").sample(samples, limit)
    samples = [Sample.of(entry, given) for given in samples]
    if not reads_storage(entry) and entry.name not in _FAULTY_ON_AN_EMPTY_BATCH:
        samples += [_emptied(sample) for sample in samples if sample.tensors and sample.tensors[0].numel() > 1][:2]
    return [sample for sample in samples if sample.runs_eagerly()]


def invalid_samples_of(entry):
    if entry.error_inputs_func is None:
        return []
    return [Sample.of(entry, invalid.sample_input) for invalid in entry.error_inputs("cpu")]
