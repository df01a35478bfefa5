"""How each runtime saves a model and runs it. Each imports its library only when it is used."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tools.bench import llama_cpp
from tools.bench.workload import Workload

Runner = Callable[[Any], Any]
"""Takes what the runtime's `bind` made of one call's arrays."""


@dataclass(frozen=True)
class Example:
    module: Any
    args: tuple[Any, ...]
    workload: Workload

    @property
    def dynamic_shapes(self) -> Any:
        return self.workload.dynamic_shapes()


class Runtime:
    title: str
    library: str
    """Imported before a load is timed."""
    file: str
    least_tolerance = 0.0
    """Infinite for one that rounds on purpose, whose error is printed instead."""
    starts_from: str | None = None
    """The runtime whose file it reads, or makes its own from."""
    has_own_file = True
    module: Any = None
    """What was loaded, where that has the model's own methods."""

    def save(self, example: Callable[[], Example], path: Path) -> None:
        raise NotImplementedError

    def load(self, path: Path, threads: int) -> Runner:
        raise NotImplementedError

    def bind(self, arrays: list[Any]) -> Any:
        """Puts the inputs in the runtime's own form, outside the timed part."""
        return arrays


class Modelrun(Runtime):
    title, library, file = "modelrun", "modelrun", "model.pkg"
    precision = "highest"

    def save(self, example: Callable[[], Example], path: Path) -> None:
        import modelrun
        import torch

        source = example()
        if source.workload.save_package:
            source.workload.save_package(source.module, source.args, path)
        elif isinstance(source.module, torch.jit.ScriptModule):
            modelrun.convert(source.module, path)
        else:
            modelrun.export(source.module, source.args, path, dynamic_shapes=source.dynamic_shapes)

    def load(self, path: Path, threads: int) -> Runner:
        import modelrun

        module = self.module = modelrun.load(path, threads=threads, precision=self.precision)
        return lambda arrays: module(*arrays)


class ModelrunHigh(Modelrun):
    title, precision, least_tolerance = "modelrun high", "high", math.inf
    starts_from, has_own_file = "modelrun", False


class ModelrunW8A8(Modelrun):
    title, least_tolerance = "modelrun w8a8", math.inf

    def save(self, example: Callable[[], Example], path: Path) -> None:
        import modelrun

        source = example()
        modelrun.export(source.module, source.args, path, dynamic_shapes=source.dynamic_shapes, quantize="w8a8")


class OnnxRuntime(Runtime):
    title, library, file = "ONNX Runtime", "onnxruntime", "model.onnx"

    def save(self, example: Callable[[], Example], path: Path) -> None:
        import torch

        source = example()
        program = torch.onnx.export(source.module, source.args, dynamic_shapes=source.dynamic_shapes, verbose=False)
        program.save(path, external_data=True)

    def load(self, path: Path, threads: int) -> Runner:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        self.names = [argument.name for argument in session.get_inputs()]
        return lambda feed: session.run(None, feed)

    def bind(self, arrays: list[Any]) -> Any:
        return dict(zip(self.names, arrays, strict=True))


class OnnxRuntimeInt8(OnnxRuntime):
    title, least_tolerance, starts_from = "ONNX Runtime int8", math.inf, "onnxruntime"

    def save(self, example: Callable[[], Example], path: Path) -> None:
        import onnx
        from onnxruntime.quantization import quantize_dynamic

        model = onnx.load(_onnx_beside(path))
        del model.graph.value_info[:]  # The quantizer transposes weights, and trips over their recorded shapes.
        quantize_dynamic(model, path)


def _onnx_beside(path: Path) -> Path:
    return path.parent.parent / "onnxruntime" / OnnxRuntime.file


class SileroOnnx(OnnxRuntime):
    """The ONNX file in Silero VAD's own package. It has no state, so its caller carries that from chunk to chunk."""

    title = "Silero ONNX"

    def save(self, example: Callable[[], Example], path: Path) -> None:
        from models.wheels import silero_file

        path.write_bytes(silero_file("silero_vad.onnx"))

    def load(self, path: Path, threads: int) -> Runner:
        import numpy as np

        run_session = super().load(path, threads)
        feed = {"input": np.zeros((1, 576), "f4"), "state": np.zeros((2, 1, 128), "f4"), "sr": np.array(16000)}

        def run(arrays: list[Any]) -> Any:
            feed["input"] = np.concatenate([feed["input"][:, -64:], arrays[0]], axis=1)
            probability, feed["state"] = run_session(feed)
            return probability

        return run

    def bind(self, arrays: list[Any]) -> Any:
        return arrays


class OpenVino(Runtime):
    title, library, file = "OpenVINO", "openvino", "model.xml"
    starts_from = "onnxruntime"
    # Left to itself, OpenVINO computes in bfloat16 wherever the CPU can.
    settings: Mapping[str, str] = {"INFERENCE_PRECISION_HINT": "f32"}

    def save(self, example: Callable[[], Example], path: Path) -> None:
        import openvino

        openvino.save_model(openvino.Core().read_model(_onnx_beside(path)), path, compress_to_fp16=False)

    def load(self, path: Path, threads: int) -> Runner:
        import openvino

        settings = {**self.settings, "PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads}
        request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
        return lambda arrays: request.infer(arrays, share_inputs=True, share_outputs=True)


class OpenVinoDefault(OpenVino):
    title, least_tolerance = "OpenVINO default", math.inf
    starts_from, has_own_file = "openvino", False
    settings: Mapping[str, str] = {}


class OpenVinoInt8(OpenVinoDefault):
    """NNCF's static quantization. It is calibrated on the very inputs that it is then judged on."""

    title, starts_from, has_own_file = "OpenVINO int8", "onnxruntime", True

    def save(self, example: Callable[[], Example], path: Path) -> None:
        import nncf
        import openvino

        source = example()
        has_attention = any("Attention" in type(layer).__name__ for layer in source.module.modules())
        model = nncf.quantize(
            openvino.Core().read_model(_onnx_beside(path)),
            nncf.Dataset([[tensor.numpy() for tensor in source.args]]),
            subset_size=1,
            model_type=nncf.ModelType.TRANSFORMER if has_attention else None,
        )
        openvino.save_model(model, path, compress_to_fp16=False)


class PyTorch(Runtime):
    """Eager, or TorchScript's interpreter for a workload that builds a ScriptModule."""

    title, library, file = "PyTorch", "torch", "module.pt"

    def save(self, example: Callable[[], Example], path: Path) -> None:
        import torch

        module = example().module
        if isinstance(module, torch.jit.ScriptModule):
            module.save(str(path))
            return
        # A parametrization cannot be pickled. Its result can, which also spares PyTorch computing it on every call.
        for layer in list(module.modules()):
            for name in list(getattr(layer, "parametrizations", ())):
                torch.nn.utils.parametrize.remove_parametrizations(layer, name)
                layer._load_state_dict_pre_hooks.clear()  # weight_norm leaves a local function there.
        torch.save(module, path)

    def load(self, path: Path, threads: int) -> Runner:
        import torch

        torch.set_num_threads(threads)
        torch.set_grad_enabled(False)
        module = self.module = self.read(path)
        return lambda tensors: module(*tensors)

    def read(self, path: Path) -> Any:
        import torch

        return torch.load(path, weights_only=False)  # A pickle that this benchmark wrote.

    def bind(self, arrays: list[Any]) -> Any:
        import torch

        return [torch.from_numpy(array) for array in arrays]


class AotInductor(PyTorch):
    title, file = "AOTInductor", "model.pt2"

    def save(self, example: Callable[[], Example], path: Path) -> None:
        import torch

        source = example()
        program = torch.export.export(source.module, source.args, dynamic_shapes=source.dynamic_shapes)
        torch._inductor.aoti_compile_and_package(program, package_path=str(path), inductor_configs={"freezing": True})

    def read(self, path: Path) -> Any:
        import torch._inductor
        import transformers.modeling_outputs  # noqa: F401  The package names the classes of its results.

        return torch._inductor.aoti_load_package(str(path))


class ExecuTorch(PyTorch):
    title, library, file = "ExecuTorch", "executorch.runtime", "model.pte"

    def save(self, example: Callable[[], Example], path: Path) -> None:
        import torch
        from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
        from executorch.exir import to_edge_transform_and_lower

        source = example()
        program = torch.export.export(source.module, source.args)
        lowered = to_edge_transform_and_lower(program, partitioner=[XnnpackPartitioner()])
        path.write_bytes(lowered.to_executorch().buffer)

    def load(self, path: Path, threads: int) -> Runner:
        from executorch.extension.pybindings.portable_lib import _unsafe_reset_threadpool
        from executorch.runtime import Runtime as Executor

        _unsafe_reset_threadpool(threads)
        self.program = Executor.get().load_program(path)
        return self.program.load_method("forward").execute


class LlamaCpp(Runtime):
    title, library, file = "llama.cpp", "llama_cpp", "model.gguf"
    least_tolerance = 0.01  # Its cache is float16, whatever the weights are.

    def save(self, example: Callable[[], Example], path: Path) -> None:
        source = example()
        llama_cpp.save(source.module.model, source.workload.weights, path)

    def load(self, path: Path, threads: int) -> Runner:
        self.module = llama_cpp.Decoder(path, threads)
        return self.module.step


RUNTIMES: dict[str, Runtime] = {
    "modelrun": Modelrun(),
    "modelrun-high": ModelrunHigh(),
    "modelrun-w8a8": ModelrunW8A8(),
    "onnxruntime": OnnxRuntime(),
    "onnxruntime-int8": OnnxRuntimeInt8(),
    "silero-onnx": SileroOnnx(),
    "openvino": OpenVino(),
    "openvino-default": OpenVinoDefault(),
    "openvino-int8": OpenVinoInt8(),
    "pytorch": PyTorch(),
    "aotinductor": AotInductor(),
    "executorch": ExecuTorch(),
    "llama.cpp": LlamaCpp(),
}
