"""Times one converted model beside eager PyTorch, and beside eager PyTorch replayed as a CUDA graph."""

import copy
import dataclasses
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import modelrun
import torch
import transformers

from tools.gpu_check import workloads
from tools.gpu_check.rows import Row, failure_reported, report

WARM_UP_CALLS = 5
PROMPT_LENGTH = 32
CACHE_LENGTH = 256
LEAST_SPEED_UP = {1: 3.0, 64: 1.2}
# "Level with" PyTorch's graph allows for the noise of a median.
LEAST_SPEED_UP_ON_A_GRAPH = 0.95


@dataclasses.dataclass
class Runner:
    step: Callable[[], Any]
    # Puts a decoder back to the end of its prompt.
    rewind: Callable[[], Any] = lambda: None


def _milliseconds(runner: Runner, calls: int) -> float:
    """The median."""
    runner.rewind()
    times = []
    for _ in range(WARM_UP_CALLS + calls):
        start = time.perf_counter()
        runner.step()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times[WARM_UP_CALLS:])


def _waited_for(runner: Runner, device: str) -> Runner:
    """modelrun's calls wait by themselves."""
    return runner if device == "cpu" else Runner(lambda: (runner.step(), torch.cuda.synchronize()), runner.rewind)


def _runners(workload: workloads.Workload, package: str, device: str, dtype: torch.dtype, batch: int) -> list[Runner]:
    """modelrun's, and eager PyTorch's."""
    loaded = modelrun.load(package).to(dtype).to(device)
    model = copy.deepcopy(workload.model).to(device, dtype)
    x = workloads.placed(workload.make_input(batch), device, dtype)
    if not isinstance(workload, workloads.Decoder):
        if x.dim() == 4 and dtype == torch.float16:
            # Tensor cores want it, so it is PyTorch's faster layout.
            model, x = model.to(memory_format=torch.channels_last), x.contiguous(memory_format=torch.channels_last)
        return [Runner(lambda: loaded(x)), Runner(lambda: model(x))]

    prompt = workload.make_input(PROMPT_LENGTH).to(device)
    cache = transformers.StaticCache(model.config, max_cache_len=CACHE_LENGTH)

    def decode(tokens: torch.Tensor) -> Any:
        return model(tokens, past_key_values=cache, use_cache=True, logits_to_keep=1)

    return [
        Runner(lambda: loaded(x), lambda: (loaded.reset(), loaded(prompt))),
        Runner(lambda: decode(x), lambda: (cache.reset(), decode(prompt))),
    ]


def _as_graph(eager: Runner) -> Runner:
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        eager.rewind()
        eager.step()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph, stream=stream):
        eager.step()
    return Runner(graph.replay, eager.rewind)


def _row(name: str, ours: float, theirs: float, least: float | None) -> Row:
    detail = f"{ours:.3f} ms against {theirs:.3f} ms: {theirs / ours:.2f} times as fast"
    if least is None:
        return Row(name, "measured", detail)
    return Row(name, "met" if theirs / ours >= least else "missed", f"{detail}, target {least}")


@torch.no_grad()
def main(name: str, device: str, size: str, package: str) -> None:
    workloads.forbid_tf32()
    torch.backends.cudnn.benchmark = True
    is_small = size == "small"
    has_targets = device != "cpu" and not is_small
    workload = workloads.build(name, is_small)
    calls = 3 if is_small else 100
    settings = [(1, "float32"), (1, "float16")]
    if not isinstance(workload, workloads.Decoder):
        settings.append((2 if is_small else 64, "float16"))

    for_graphs = []
    for batch, dtype in settings:
        label = f"{name} {dtype} batch {batch}"
        with failure_reported(f"{label} against eager"):
            ours, eager = _runners(workload, package, device, getattr(torch, dtype), batch)
            our_time = _milliseconds(ours, calls)
            eager_time = _milliseconds(_waited_for(eager, device), calls)
            report(_row(f"{label} against eager", our_time, eager_time, LEAST_SPEED_UP[batch] if has_targets else None))
            if batch == 1:
                for_graphs.append((f"{label} against a graph", our_time, eager))

    # These come last, because a capture that fails can leave PyTorch unusable.
    for label, our_time, eager in for_graphs:
        if device == "cpu":
            report(Row(label, "skipped", "needs a GPU"))
            continue
        with failure_reported(label):
            graph_time = _milliseconds(_waited_for(_as_graph(eager), device), calls)
            report(_row(label, our_time, graph_time, LEAST_SPEED_UP_ON_A_GRAPH if has_targets else None))


if __name__ == "__main__":
    main(*sys.argv[1:])
