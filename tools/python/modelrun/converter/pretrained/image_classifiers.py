"""Image classifiers from timm and from transformers."""

from collections.abc import Sequence
from typing import Any

import torch
from PIL import Image
from torch.export import Dim

from modelrun._native import Error, Module
from modelrun.converter import reporting
from modelrun.converter.export import tracing
from modelrun.converter.pretrained.image_preparation import Original, Preparation, sample_image
from modelrun.converter.pretrained.plan import Calibration, Plan, labels_file, require_same
from modelrun.converter.pretrained.repository import Repository
from modelrun.pipelines import media


class ImageClassifier(torch.nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixel_values: torch.Tensor) -> torch.Tensor:
        output = self.model(pixel_values)
        return output if isinstance(output, torch.Tensor) else output.logits


def plan_transformers(repository: Repository) -> Plan:
    model = repository.load_model("AutoModelForImageClassification")
    processor = repository.load("AutoImageProcessor", "image processor")
    return _plan(model, lambda image: processor(image, return_tensors="pt").pixel_values, model.config.id2label)


def plan_timm(repository: Repository) -> Plan:
    import timm

    with repository.reading("model"):
        place = "local-dir" if repository.is_folder else "hf-hub"
        model = timm.create_model(f"{place}:{repository.name}", pretrained=True)
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    if not model.num_classes:
        raise Error(f"'{repository.name}' has no classifier, and gives only features")
    return _plan(model, lambda image: transform(image)[None], _timm_labels(model))


def _timm_labels(model: Any) -> dict[int, str]:
    import timm

    config = model.pretrained_cfg
    if names := config.get("label_names"):
        names = {int(index): name for index, name in (names.items() if isinstance(names, dict) else enumerate(names))}
        described = config.get("label_descriptions") or {}
        return {index: described.get(name := names.get(index, str(index)), name) for index in range(model.num_classes)}
    if subset := timm.data.infer_imagenet_subset(model):
        return dict(enumerate(timm.data.ImageNetInfo(subset).label_descriptions()))
    return {}


def _plan(model: Any, original: Original, labels: dict[int, str]) -> Plan:
    reporting.logger.info("converting")
    module, preparation = ImageClassifier(model).eval(), Preparation.like(original)

    def batch_of(images: Sequence[Any]) -> torch.Tensor:
        return torch.cat([original(Image.fromarray(media.read_image(image))) for image in images])

    def samples(count: int) -> torch.Tensor:
        return batch_of([sample_image(60 + 70 * index, 300) for index in range(count)])

    def verify(loaded: Module) -> None:
        preparation.verify(loaded)
        for batch in (samples(1), samples(3)):
            require_same(loaded(batch), module(batch), f"the scores of {len(batch)} image(s)")

    def calibrate(images: Sequence[Any] | None) -> Calibration:
        return {"forward": [(batch_of([image]),) for image in images or ()]}

    return Plan(
        {"task": "image-classification"},
        {"forward": tracing.trace(module, (samples(2),), None, [{0: Dim.DYNAMIC}])},
        verify,
        calibrate,
        {"preprocess": preparation.write},
        labels_file(labels) if labels else {},
    )
