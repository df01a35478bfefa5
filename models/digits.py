"""Trains the demo model, and writes digits.pkg and the sample input digit.npy. Run `python -m models.digits`.

The data are scikit-learn's copy of "Optical Recognition of Handwritten Digits", by E. Alpaydin and C. Kaynak, from the
UCI Machine Learning Repository: 1,797 images of 8 by 8 pixels.
"""

import json
from pathlib import Path

import modelrun
import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import nn

FOLDER = Path(__file__).parent
LABELS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
TRAINING_IMAGES = 1400
EPOCHS = 12


class Digits(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential(
            nn.Conv2d(1, 16, 3, padding=1),
            nn.BatchNorm2d(16),
            nn.ReLU(),
            nn.Conv2d(16, 32, 3, padding=1),
            nn.BatchNorm2d(32),
            nn.ReLU(),
            nn.MaxPool2d(2),
        )
        self.classifier = nn.Linear(32 * 4 * 4, len(LABELS))

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.classifier(self.features(images).flatten(1))


def load_images() -> tuple[torch.Tensor, torch.Tensor]:
    """The images, as [N, 1, 8, 8] from 0 to 1, and their digits. Training sees only the first TRAINING_IMAGES."""
    data = load_digits()
    return torch.tensor(data.images / 16, dtype=torch.float32).unsqueeze(1), torch.tensor(data.target)


def train(images: torch.Tensor, digits: torch.Tensor) -> Digits:
    torch.manual_seed(0)
    model = Digits()
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(images)).split(32):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images[batch]), digits[batch]).backward()
            optimizer.step()
        schedule.step()
    return model.eval()


def main() -> None:
    images, digits = load_images()
    model = train(images[:TRAINING_IMAGES], digits[:TRAINING_IMAGES])
    unseen, answers = images[TRAINING_IMAGES:], digits[TRAINING_IMAGES:]
    print(f"{(model(unseen).argmax(1) == answers).sum()} of {len(unseen)} unseen images are right")
    modelrun.export(
        model,
        (unseen[:2],),
        FOLDER / "digits.pkg",
        dynamic_shapes={"images": {0: torch.export.Dim("batch")}},
        metadata={"labels": json.dumps(LABELS), "data": "Optical Recognition of Handwritten Digits (Alpaydin, Kaynak)"},
    )
    np.save(FOLDER / "digit.npy", unseen[answers == 7][:1].numpy())


if __name__ == "__main__":
    main()
