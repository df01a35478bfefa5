"""Every recipe in models/ at its full size, on its first call's data, against eager PyTorch. Some are downloaded."""

from functools import partial
from typing import Any

import torch
from modelrun.converter.nesting import simplify_result

from models.catalog import RECIPES
from models.recipe import Recipe
from tools.bench.workload import Row, Workload


class Positional(torch.nn.Module):
    """Takes a recipe's arguments in order."""

    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        self.model, calls = recipe.prepare()
        self.names = list(calls[0])

    def forward(self, *args: torch.Tensor) -> Any:
        return simplify_result(self.model(**dict(zip(self.names, args, strict=True))))


def first_call(recipe: Recipe) -> list[tuple[Any, ...]]:
    return [tuple(recipe.full.calls()[0].values())]


def row(recipe: Recipe) -> Row:
    workload = Workload(f"recipe-{recipe.name}", partial(Positional, recipe), partial(first_call, recipe))
    return Row(workload.name, workload, rivals=("pytorch",), also=(), group="recipes")


ROWS = [row(recipe) for recipe in RECIPES.values()]
