"""Runs a package through the command line, whose profile says which kernels did the work."""

import json
import os
import shutil

import numpy as np
import torch
from exporting import fresh_path
from outside import run


def profiled(path, *tensors, flags=(), instructions=None):
    """The call's results as a list, and the kernel of each operator that names one, in the order in which they ran.

    `instructions` caps the instruction set, which only a new process can.
    """
    folder = fresh_path().parent
    inputs = []
    for index, tensor in enumerate(tensors):
        np.save(folder / f"{index}.npy", tensor.numpy())
        inputs += ["--input", folder / f"{index}.npy"]
    outputs = ["--output", folder / "out.npz", "--profile", folder / "trace.json"]
    cap = {"ONEDNN_MAX_CPU_ISA": instructions} if instructions else {}
    run(shutil.which("modelrun"), path, *inputs, *outputs, *flags, env=os.environ | cap)
    events = json.loads((folder / "trace.json").read_text())["traceEvents"]
    kernels = [event["args"]["kernel"] for event in events if "kernel" in event.get("args", {})]
    return [_tensor(result) for result in np.load(folder / "out.npz").values()], kernels


def _tensor(array):
    """NumPy has bfloat16 as two bytes of void."""
    is_bfloat16 = array.dtype.kind == "V"
    return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16) if is_bfloat16 else torch.from_numpy(array)
