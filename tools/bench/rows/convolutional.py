"""Convolutional networks with seeded weights."""

from functools import partial
from typing import Any

from tools.bench.rows import deployment_rows
from tools.bench.rows.transformers import normal
from tools.bench.workload import Row, Workload


def classifier(name: str) -> Any:
    """A torchvision model whose batch norms have seen data, so that activations neither vanish nor explode."""
    import torch
    import torchvision

    model = torchvision.models.get_model(name)
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
    with torch.no_grad():
        model(torch.randn(2, 3, 224, 224))
    return model


def workload(model: str, batch: int = 1) -> Workload:
    name = model if batch == 1 else f"{model}-batch{batch}"
    return Workload(name, partial(classifier, model), partial(normal, batch, 3, 224, 224))


ROWS = [
    *(Row(model, workload(model), group="headline") for model in ("resnet18", "resnet50", "mobilenet_v2")),
    Row("resnet50-batch16", workload("resnet50", 16)),
    *(Row(model, workload(model)) for model in ("efficientnet_b0", "convnext_tiny", "resnext50_32x4d", "densenet121")),
    Row("mobilenet_v2-busy-neighbour", workload("mobilenet_v2"), "busy neighbour", rivals=(), also=()),
    *deployment_rows(workload("resnet50")),
]
