"""What a row of the benchmark is made of."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

PEERS = ("onnxruntime", "openvino")


@dataclass(frozen=True)
class Workload:
    """A model and its inputs. Both functions run with PyTorch's generator seeded, and import what they need."""

    name: str
    """Names its folder in the cache."""
    build: Callable[[], Any]
    """Returns an nn.Module, or a ScriptModule, whose arguments and results are tensors."""
    inputs: Callable[[], Sequence[tuple[Any, ...]]]
    """The calls of one timed pass. The first is also the example for export."""
    dynamic_shapes: Callable[[], Any] = lambda: None
    save_package: Callable[[Any, tuple[Any, ...], Path], None] | None = None
    """Takes the place of modelrun.export(). A module with a reset() method is reset before each pass."""
    weights: Literal["float32", "float16", "int8", "int4"] = "float32"
    """For float16, modelrun converts the loaded module. For the integers, `save_package` quantizes it."""
    untimed_calls: int = 0
    """How many of a pass's first calls only set the module's state, as a prompt does."""
    tolerance: float = 1e-4
    """How far an output may be from eager PyTorch's in float32, as a share of its largest value."""


@dataclass(frozen=True)
class Row:
    name: str
    workload: Workload
    measure: Literal["latency", "first result", "peak memory", "two callers", "busy neighbour", "decode"] = "latency"
    rivals: tuple[str, ...] = PEERS
    """The ratio is taken against the best of these."""
    also: tuple[str, ...] = ("pytorch",)
    """Runtimes that are only shown."""
    ours: str = "modelrun"
    """The way of running modelrun that the ratio is about."""
    group: str = "peers"
    """A name that selects several rows. With no selection, the groups "headline" and "peers" run."""
    threads: int | None = None
    """Overrides the command line."""
    avx2: bool = False
    """Whether every runtime is capped at AVX2."""
