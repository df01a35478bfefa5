"""Real photographs, sentences and speech, and seeded stand-ins for them."""

import functools
import wave
from collections.abc import Callable

import numpy as np
import torch
import transformers

from models.recipe import Inputs
from models.wheels import wheel

SAMPLE_RATE = 16000
SENTENCES = [
    "The ferry leaves the harbour at seven, whatever the weather.",
    "She planted tomatoes.",
    "After three days of rain the river had covered the lower fields, and the farmers moved their sheep uphill.",
    "Where is the nearest bakery?",
    "A good map shows what matters and leaves out the rest.",
]


def photographs(count: int, height: int, width: int) -> torch.Tensor:
    """The temple and the flower that come with scikit-learn, in turn, normalised as for ImageNet."""
    # The GPU check uses the recipes on machines that lack it.
    import sklearn.datasets

    images = torch.from_numpy(np.stack(sklearn.datasets.load_sample_images().images)).permute(0, 3, 1, 2) / 255
    images = torch.nn.functional.interpolate(images, (height, width), mode="bilinear", antialias=True)
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    return ((images - mean) / deviation)[torch.arange(count) % len(images)].contiguous()


def photograph_calls(argument: str, *sizes: tuple[int, int, int]) -> Callable[[], list[Inputs]]:
    """One call for each count, height and width."""
    return lambda: [{argument: photographs(*size)} for size in sizes]


def sentence_calls(repository: str) -> list[Inputs]:
    """Padded batches of two sentences, one, and all five."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(repository)
    batches = [
        tokenizer(texts, padding=True, return_tensors="pt") for texts in (SENTENCES[:2], SENTENCES[3:4], SENTENCES)
    ]
    return [{name: batch[name] for name in ("input_ids", "attention_mask")} for batch in batches]


def token_calls(vocabulary: int) -> list[Inputs]:
    """Like sentence_calls(), with random tokens."""
    calls = []
    for batch, length in ((2, 7), (1, 5), (3, 19)):
        mask = torch.arange(length) < length - 2 * torch.arange(batch)[:, None]
        calls.append({"input_ids": torch.randint(3, vocabulary, (batch, length)), "attention_mask": mask.long()})
    return calls


@functools.cache
def speech() -> torch.Tensor:
    """Thirty seconds of a telephone call in English: the sample in pyannote.audio's wheel, which is not installed."""
    with wave.open(wheel("pyannote.audio==3.3.2").open("pyannote/audio/sample/sample.wav")) as reader:
        samples = np.frombuffer(reader.readframes(reader.getnframes()), "<i2")
    return torch.from_numpy(samples.astype(np.float32) / 2**15)
