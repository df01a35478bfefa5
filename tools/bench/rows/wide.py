"""Architectures that the main table lacks, with seeded weights: the group "wide"."""

from collections.abc import Callable
from functools import partial
from typing import Any

from tools.bench.rows.transformers import hugging_face, masked_tokens, normal
from tools.bench.workload import Row, Workload

IMAGE = (1, 3, 224, 224)
TIMM = {
    # Mobile and hybrid networks.
    "ghostnet_100": IMAGE,
    "mobilenetv4_conv_small": IMAGE,
    "lcnet_100": IMAGE,
    "rexnet_100": IMAGE,
    "mobilevit_xxs": (1, 3, 256, 256),
    "edgenext_xx_small": (1, 3, 256, 256),
    "efficientformer_l1": IMAGE,
    "efficientvit_b0": IMAGE,
    "repvit_m0_9": IMAGE,
    "levit_128s": IMAGE,
    # Attention, in windows and otherwise.
    "swin_tiny_patch4_window7_224": IMAGE,
    "pvt_v2_b0": IMAGE,
    "xcit_nano_12_p16_224": IMAGE,
    "poolformer_s12": IMAGE,
    "resmlp_12_224": IMAGE,
    # Batches.
    "deit_tiny_patch16_224": (8, 3, 224, 224),
    "regnety_004": (8, 3, 224, 224),
}
TORCHVISION = {
    "mobilenet_v3_small": IMAGE,
    "shufflenet_v2_x1_0": IMAGE,
    "squeezenet1_1": IMAGE,
    "vgg11_bn": IMAGE,
    "lraspp_mobilenet_v3_large": (1, 3, 320, 320),
    "deeplabv3_mobilenet_v3_large": (1, 3, 320, 320),
    "r3d_18": (1, 3, 8, 112, 112),
    "r2plus1d_18": (1, 3, 8, 112, 112),
    "mc3_18": (1, 3, 8, 112, 112),
}
TRANSFORMERS: dict[str, Callable[[], list[tuple[Any, ...]]]] = {
    "SegformerForSemanticSegmentation": partial(normal, 1, 3, 256, 256),
    "Wav2Vec2Model": partial(normal, 1, 16000),
    "WavLMModel": partial(normal, 1, 16000),
    "DistilBertModel": partial(masked_tokens, 8, [32]),
    "ElectraModel": partial(masked_tokens, 1, [128]),
    "T5EncoderModel": partial(masked_tokens, 1, [128]),
}


def with_statistics(model: Any, sizes: tuple[int, ...]) -> Any:
    """Lets the batch norms see data, so that activations neither vanish nor explode, and draws a head that is zeros."""
    import torch

    for module in model.modules():
        if isinstance(module, torch.nn.modules.batchnorm._BatchNorm):
            module.momentum = 1.0
        if isinstance(module, torch.nn.Linear) and not module.weight.any():
            module.reset_parameters()
    with torch.no_grad():
        model.train()(torch.randn(4, *sizes[1:]))
    return model


def from_timm(name: str) -> Any:
    import timm

    return with_statistics(timm.create_model(name), TIMM[name])


def from_torchvision(name: str) -> Any:
    import torchvision

    # A segmentation model would otherwise download its backbone's weights.
    options = (
        {"weights_backbone": None} if name in torchvision.models.list_models(torchvision.models.segmentation) else {}
    )
    return with_statistics(torchvision.models.get_model(name, **options), TORCHVISION[name])


WORKLOADS = [
    *(Workload(name, partial(from_timm, name), partial(normal, *sizes)) for name, sizes in TIMM.items()),
    *(Workload(name, partial(from_torchvision, name), partial(normal, *sizes)) for name, sizes in TORCHVISION.items()),
    *(Workload(name, partial(hugging_face, name), inputs) for name, inputs in TRANSFORMERS.items()),
]
ROWS = [Row(workload.name, workload, also=(), group="wide") for workload in WORKLOADS]
