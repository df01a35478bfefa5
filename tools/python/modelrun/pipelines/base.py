"""What every pipeline has."""

import abc
import importlib
import json
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import Any

import numpy as np

from modelrun._native import Error, Module, Tensor

# The metadata that holds the task and its settings.
SETTINGS = "pipeline.json"


def require(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        message = f"This needs {error.name}, which comes with modelrun's extra: pip install 'modelrun[pipeline]'"
        raise ModuleNotFoundError(message, name=error.name) from None


def read_json(metadata: Mapping[str, str | bytes], name: str, default: Any = None) -> Any:
    if name not in metadata and default is not None:
        return default
    try:
        return json.loads(metadata[name])
    except (KeyError, ValueError):
        raise Error(
            f"The package has no valid {name}: a pipeline needs one that modelrun-convert --pretrained made"
        ) from None


def run(module: Module, method: str, *arrays: Any, **options: Any) -> Any:
    """Calls a method on the module's device, with NumPy arrays in and out."""
    if module.device != "cpu":
        arrays = tuple(Tensor(array).to(module.device) for array in arrays)
    result = module.run_method(method, arrays, options)
    return np.asarray(result.to("cpu")) if isinstance(result, Tensor) else result


def padded(rows: Any, value: int, on_the_left: bool = False) -> Any:
    array = np.full((len(rows), max(map(len, rows))), value, np.int64)
    for target, row in zip(array, rows, strict=True):
        start = len(target) - len(row) if on_the_left else 0
        target[start : start + len(row)] = row
    return array


def mask_of(rows: Any, on_the_left: bool = False) -> Any:
    return padded([[1] * len(row) for row in rows], 0, on_the_left)


class Pipeline(abc.ABC):
    """A package with what surrounds it. Any number of threads may use one."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self._settings = read_json(module.metadata, SETTINGS)
        self.task: str = self._settings["task"]
        # A classifier's name for each column of its scores.
        self.labels: list[str] = read_json(module.metadata, "labels", [])

    @abc.abstractmethod
    def __call__(self, inputs: Any, /) -> Any:
        """The result for one input, or the results for a list of them."""

    def generate(self, prompt: Any, /, **options: Any) -> Iterator[str]:
        """The new text, piece by piece as it is made."""
        raise Error(f"The package is for {self.task}, and generates no text")
