"""One runtime's side of the operator benchmark, in a process of its own."""

import functools
import multiprocessing
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from tools.bench.operators.cases import VARIANTS, Variant
from tools.bench.worker import megabytes, serve


def eager_call(variant: Variant, arguments: tuple[Any, ...]) -> Callable[[], Any]:
    name, _, overload = variant.operator.partition(".")
    return functools.partial(getattr(getattr(torch.ops.aten, name), overload or "default").op, *arguments)


def our_call(variant: Variant, arguments: tuple[Any, ...]) -> Callable[[], Any]:
    import modelrun

    name = variant.operator if "." in variant.operator else f"{variant.operator}.default"
    return functools.partial(
        modelrun.call_op, f"aten::{name}", *tree_map_only(torch.Tensor, modelrun.Tensor, arguments)
    )


class Session:
    def __init__(self, runtime: str, threads: int) -> None:
        self.is_ours = runtime == "modelrun"
        self.bind = our_call if self.is_ours else eager_call
        # In modelrun's process PyTorch only makes inputs, and its threads must not spin beside ours.
        torch.set_num_threads(1 if self.is_ours else threads)
        if self.is_ours:
            import modelrun

            modelrun.operators()

    def peak_memory(self, name: str) -> float:
        """Megabytes that a first call adds, results included. In a child, which has cached no memory to hide any in."""
        receiver, sender = multiprocessing.Pipe(duplex=False)

        def measure() -> None:
            run = self.bind(VARIANTS[name], VARIANTS[name].arguments())
            Path("/proc/self/clear_refs").write_text("5")
            before, code = megabytes("VmRSS"), megabytes("RssFile")
            run()
            sender.send(max(megabytes("VmHWM") - before - (megabytes("RssFile") - code), 0))

        child = multiprocessing.get_context("fork").Process(target=measure)
        child.start()
        child.join()
        return float(receiver.recv()) if receiver.poll() else float("nan")

    def choose(self, name: str) -> str:
        """Prepares the call, and says what is wrong with its result, if anything."""
        variant = VARIANTS[name]
        arguments = variant.arguments()
        self.run = self.bind(variant, arguments)
        try:
            results = tree_leaves(self.run())
        except RuntimeError as error:
            return str(error).splitlines()[0]
        if not self.is_ours:
            return ""
        compared = variant.case.compares or slice(None)
        tolerance = 2e-4 if variant.inputs.dtype == torch.float32 else 1e-10
        for ours, theirs in zip(
            results[compared], tree_leaves(eager_call(variant, arguments)())[compared], strict=True
        ):
            bound = tolerance * float(theirs.abs().max()) if theirs.numel() and theirs.dtype != torch.bool else 0
            if ours.shape != theirs.shape or not torch.allclose(torch.as_tensor(ours), theirs, 0, bound):
                return "the result differs from PyTorch's"
        return ""

    def sample(self, seconds: float) -> list[float]:
        end = time.perf_counter() + seconds
        samples: list[float] = []
        # The first wakes the threads, and refills the caches after the other's turn.
        while len(samples) < 2 or time.perf_counter() < end:
            start = time.perf_counter()
            self.run()
            samples.append(time.perf_counter() - start)
        return samples[1:]


if __name__ == "__main__":
    serve(lambda: Session(sys.argv[1], int(sys.argv[2])))
