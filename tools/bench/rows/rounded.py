"""Narrower products, against the peers as people run them: with their defaults, and with their own int8."""

from functools import partial
from importlib.util import find_spec

from tools.bench.rows import convolutional, transformers
from tools.bench.workload import Row, Workload

WORKLOADS = {row.name: row.workload for row in (*convolutional.ROWS, *transformers.ROWS)}
WORKLOADS["minilm-batch32"] = Workload(
    "minilm-batch32", transformers.minilm, partial(transformers.masked_tokens, 32, [32])
)

INT8_RIVALS = ("onnxruntime-int8", "openvino-int8") if find_spec("nncf") else ("onnxruntime-int8",)

high = partial(Row, ours="modelrun-high", rivals=("onnxruntime", "openvino-default"), also=("modelrun",), group="high")
w8a8 = partial(Row, ours="modelrun-w8a8", rivals=INT8_RIVALS, also=("openvino-default",), group="w8a8")
ROWS = [
    *(
        high(f"{name}-high", WORKLOADS[name])
        for name in ("resnet18", "resnet50", "mobilenet_v2", "minilm", "bert", "vit", "gpt2")
    ),
    *(w8a8(f"{name}-w8a8", WORKLOADS[name]) for name in ("resnet50", "minilm", "minilm-batch32", "bert", "vit")),
]
