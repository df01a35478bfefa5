"""TorchScript files as people have them."""

import io

import modelrun
import pytest
import torch
import torchvision
from scripting import assert_same, check_calls, reloaded, saved

from models import samples
from models.wheels import silero_file


@pytest.mark.pretrained
def test_silero_vad(tmp_path):
    vad = torch.jit.load(io.BytesIO(silero_file("silero_vad.jit")))
    speech = samples.speech()[None]
    chunks = speech[:, : 512 * 400].split(512, 1)
    calls = [
        *(("forward", chunk, 16000) for chunk in chunks),
        ("reset_states",),
        *(("forward", chunk[:, ::2], 8000) for chunk in chunks[250:270]),
        *(("forward", torch.cat([chunk, -chunk]), 16000) for chunk in chunks[250:270]),
        ("audio_forward", speech[:, :-100], 16000),
    ]
    with torch.no_grad():
        modules = check_calls(vad, tmp_path, calls, rtol=0, atol=1e-4)
    for module in modules:
        probabilities = module.audio_forward(speech, 16000)
        assert probabilities.min() < 0.01 and probabilities.max() > 0.99
        with pytest.raises(modelrun.Error, match=r"^ValueError: Supported sampling rates: \[8000, 16000\]"):
            module(chunks[0], 44100)


@pytest.mark.large
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "name",
    [
        "resnet18",
        "mobilenet_v3_small",
        "efficientnet_b0",
        "shufflenet_v2_x0_5",
        "squeezenet1_1",
        "densenet121",
        "googlenet",
        "regnet_y_400mf",
        "convnext_tiny",
        "swin_v2_t",
        "vit_b_32",
        "maxvit_t",
    ],
)
def test_classifiers(name):
    classifier = torchvision.models.get_model(name)
    images = samples.photographs(2, 224, 224)
    for layer in classifier.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
        if isinstance(layer, torch.nn.Linear) and not layer.weight.any():
            layer.reset_parameters()
    with torch.no_grad():
        classifier(images)
        module = modelrun.load(saved(torch.jit.script(classifier))).eval()
        expected = classifier.eval()(images)
    result = module(images)
    assert_same(getattr(result, "logits", result), expected, rtol=0, atol=1e-3 * float(expected.abs().max()))


@pytest.mark.filterwarnings("ignore:RCNN always returns")
@pytest.mark.parametrize(
    "name", ["fasterrcnn_mobilenet_v3_large_320_fpn", pytest.param("maskrcnn_resnet50_fpn", marks=pytest.mark.large)]
)
def test_detectors(name):
    detector = torchvision.models.get_model(
        name,
        box_detections_per_img=20,
        rpn_post_nms_top_n_test=100,
        weights=None,
        weights_backbone=None,
        num_classes=5,
        min_size=96,
        max_size=160,
        rpn_score_thresh=0.0,
    )
    images = [samples.photographs(2, *size)[index].sigmoid() for index, size in enumerate([(120, 150), (140, 100)])]
    # With its first statistics, the backbone's activations vanish and every box has the same score.
    for layer in detector.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
        # At full strength, random residual branches magnify rounding until PyTorch's own boxes are 0.01 from float64's.
        if isinstance(layer, torchvision.models.resnet.Bottleneck):
            torch.nn.init.constant_(layer.bn3.weight, 0.2)
    with torch.no_grad():
        detector.backbone(detector.transform.eval()(images)[0].tensors)
        for layer in detector.rpn.head.modules():
            if isinstance(layer, torch.nn.Conv2d):
                layer.weight *= 3
        program = reloaded(torch.jit.script(detector.eval()))
        _, expected = program(images)
    assert all(len(each["boxes"]) > 10 for each in expected)
    for optimize in (True, False):
        result = modelrun.load(saved(program), optimize=optimize)(images)
        assert_same(result, ({}, expected), rtol=1e-3, atol=1e-2)
