"""Converts one model, and holds it against PyTorch on the same device."""

import copy
import sys
from pathlib import Path

import modelrun
import torch

from tools.gpu_check import workloads
from tools.gpu_check.rows import Row, failure_reported, report, verdict

# Of the largest value. A model that amplifies rounding may instead be twice as far off as PyTorch in that dtype.
TOLERANCES = {"float32": 1e-4, "float16": 3e-2, "bfloat16": 2e-1}


def _error(actual: list[torch.Tensor], exact: list[torch.Tensor]) -> float:
    errors = [
        (got.double() - wanted).abs().max() / wanted.abs().max() for got, wanted in zip(actual, exact, strict=True)
    ]
    return torch.stack(errors).max().item()


@torch.no_grad()
def compare(name: str, workload: workloads.Workload, package: Path, device: str) -> None:
    calls = workload.calls()

    def calls_in(dtype: torch.dtype) -> list[tuple[torch.Tensor, ...]]:
        return [tuple(workloads.placed(tensor, device, dtype) for tensor in call) for call in calls]

    def from_pytorch(dtype: torch.dtype) -> list[torch.Tensor]:
        return workload.expected(copy.deepcopy(workload.model).to(device, dtype), calls_in(dtype))

    def totals() -> dict[str, int]:
        return modelrun.counters() | ({} if device == "cpu" else modelrun.gpu_usage(device))

    exact = from_pytorch(torch.float64)
    for dtype, tolerance in TOLERANCES.items():
        with failure_reported(f"{name} {dtype}"):
            loaded = modelrun.load(package).to(dtype).to(device)
            *earlier, last = calls_in(getattr(torch, dtype))
            at_first = totals()
            results = [loaded(*call) for call in earlier]
            before_last = totals()
            results.append(loaded(*last))
            grown = {key: value - before_last[key] for key, value in totals().items()}
            trips = totals()["host_fallbacks"] - at_first["host_fallbacks"] + grown.get("host_transfers", 0)
            replayed = grown.get("graphs_replayed", 0) == 1

            ours = _error([torch.from_dlpack(workloads.first_tensor(result)) for result in results], exact)
            theirs = _error(from_pytorch(getattr(torch, dtype)), exact)
            holds = (ours <= tolerance or ours <= 2 * theirs) and trips == 0 and (replayed or device == "cpu")
            detail = f"error {ours:.1e}, PyTorch's {theirs:.1e}"
            if device != "cpu":
                detail += f"; {trips} trips to the host; {'' if replayed else 'not '}replayed"
            report(Row(f"{name} {dtype}", verdict(holds), detail))


def main(name: str, device: str, size: str, package: str) -> None:
    workloads.forbid_tf32()
    workload = workloads.build(name, size == "small")
    workload.export(Path(package))
    compare(name, workload, Path(package), device)


if __name__ == "__main__":
    main(*sys.argv[1:])
