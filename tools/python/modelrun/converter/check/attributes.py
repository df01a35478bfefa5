"""All that a module holds in Python, through any containers and objects."""

import collections
import copy
import logging
import types
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

_CONTAINERS = (dict, list, set, collections.deque)
_PLAIN = (bool, int, float, complex, str, bytes, type(None), np.generic)
# These lead to the whole process.
_NOT_FOLLOWED = (types.ModuleType, type, types.FunctionType, types.MethodType, logging.Logger, torch.Tensor)


def _parts(value: Any) -> list[tuple[str, Any]]:
    """Each with the step that leads to it in Python."""
    if isinstance(value, (*_PLAIN, *_NOT_FOLLOWED)):
        return []
    if isinstance(value, dict):
        return [(f"[{key!r}]", item) for key, item in value.items()]
    if isinstance(value, list | tuple | collections.deque):
        return [(f"[{index}]", item) for index, item in enumerate(value)]
    members = dict(getattr(value, "__dict__", {}))
    if isinstance(value, torch.nn.Module):
        members |= {**members.pop("_modules"), **members.pop("_parameters"), **members.pop("_buffers")}
    return [(f".{name}", member) for name, member in members.items()]


def _walk(module: torch.nn.Module) -> Iterator[tuple[str, Any]]:
    """Every value under each of its names. What is inside a shared one comes once, under the shortest."""
    entered: set[int] = set()
    pending: collections.deque[tuple[str, Any]] = collections.deque([("self", module)])
    while pending:
        path, value = pending.popleft()
        yield path, value
        if id(value) not in entered:
            entered.add(id(value))
            pending += ((path + step, part) for step, part in _parts(value))


def _holds_values(value: Any) -> bool:
    is_plain = type(value) in (torch.Tensor, torch.nn.Parameter)
    return is_plain and value.layout == torch.strided and not value.is_meta and not value.is_nested


def tensors_of(module: torch.nn.Module, parameters: bool = True) -> list[torch.Tensor]:
    """Without `parameters`, only the other tensors that hold values."""
    found = {id(value): value for _, value in _walk(module) if isinstance(value, torch.Tensor)}
    return [each for each in found.values() if parameters or (type(each) is torch.Tensor and _holds_values(each))]


class Checkpoint:
    """Remembers which object is where, so that assignments and changes to containers can be undone."""

    def __init__(self, module: torch.nn.Module) -> None:
        holders: dict[int, Any] = {}
        for _, value in _walk(module):
            if isinstance(value, torch.nn.Module):
                holders |= {id(each): each for each in (value._modules, value._parameters, value._buffers)}
            if isinstance(value, (*_CONTAINERS, np.ndarray)):
                holders[id(value)] = value
            elif not isinstance(value, _NOT_FOLLOWED) and isinstance(getattr(value, "__dict__", None), dict):
                holders[id(vars(value))] = vars(value)
        self._saved = [(holder, self._contents(holder)) for holder in holders.values()]

    @staticmethod
    def _contents(holder: Any) -> Any:
        if isinstance(holder, np.ndarray):
            return holder.copy()
        return [part for item in holder.items() for part in item] if isinstance(holder, dict) else list(holder)

    def restore(self) -> None:
        for holder, before in self._saved:
            if isinstance(holder, np.ndarray):
                if holder.flags.writeable:
                    holder[...] = before
            elif list(map(id, self._contents(holder))) != list(map(id, before)):
                holder.clear()
                if isinstance(holder, dict):
                    for key, item in zip(before[::2], before[1::2], strict=True):
                        holder[key] = item
                else:
                    (holder.update if isinstance(holder, set) else holder.extend)(before)


def values_of(module: torch.nn.Module) -> dict[str, Any]:
    """The numbers, strings, arrays and tensors, by path, and the length of each container. Tensors are not copied."""
    values: dict[str, Any] = {}
    for path, value in _walk(module):
        if isinstance(value, _PLAIN) or _holds_values(value):
            values[path] = value
        elif isinstance(value, np.ndarray | set):
            values[path] = copy.copy(value)
        elif isinstance(value, (*_CONTAINERS, tuple)):
            values[path] = len(value)
    return values


def are_equal(first: Any, second: Any) -> bool:
    """Of two things that values_of() gave."""
    if first is second or type(first) is not type(second):
        return first is second
    if isinstance(first, torch.Tensor):
        alike = (first.dtype, first.shape) == (second.dtype, second.shape)
        return alike and bool(((first == second) | (first.isnan() & second.isnan())).all())
    if isinstance(first, np.ndarray):
        return first.shape == second.shape and first.tobytes() == second.tobytes()
    return bool(first == second or (first != first and second != second))
