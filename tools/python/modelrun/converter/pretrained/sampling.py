"""The method `sample`, and the generation settings that go with it."""

from collections.abc import Mapping
from typing import Any

import torch

from modelrun.converter.export.written import MethodWriter
from modelrun.converter.graph_text import Variable

# What transformers assumes where a repository does not say.
_DEFAULTS = {"temperature": 1.0, "top_k": 50, "top_p": 1.0}


def settings_of(model: Any) -> dict[str, Any]:
    return {name: value for name, value in model.generation_config.to_dict().items() if value is not None}


def write_sample(settings: Mapping[str, Any], method: MethodWriter) -> Variable:
    """One token for each row of logits, as a column that `forward` takes."""
    defaults = {**_DEFAULTS, **settings, **({} if settings.get("do_sample") else {"temperature": 0})}
    logits = method.tensor_argument("logits", "float32", ["batch", "vocabulary"])
    temperature = method.argument("float", "temperature", float(defaults["temperature"]))
    top_k = method.argument("int", "top_k", int(defaults["top_k"]))
    top_p = method.argument("float", "top_p", float(defaults["top_p"]))
    tensor, number, require = method.tensor, method.number, method.graph.require
    require(number("ge", temperature, 0), "temperature must be 0 or more, not {}", temperature)
    require(number("ge", top_k, 0), "top_k must be 0 or more, not {}", top_k)
    require(number("and", number("ge", top_p, 0), number("le", top_p, 1)), "top_p must be 0 to 1, not {}", top_p)

    def probabilities(scores: Variable) -> Variable:
        # With the best score at 0 and in float64, no temperature is small enough to overflow.
        scores = tensor("to.dtype", scores, torch.float64)
        scores = tensor("sub.Tensor", scores, tensor("amax", scores, [1], True))
        return tensor("softmax.int", tensor("div.Scalar", scores, temperature), 1)

    def nucleus(weights: Variable) -> Variable:
        above = tensor("sub.Tensor", tensor("cumsum", weights, 1), weights)
        return tensor("mul.Tensor", weights, tensor("le.Scalar", above, top_p))

    def from_the_best() -> Variable:
        size = method.size(logits, 1)
        count = method.choose(number("gt", top_k, 0), lambda: number("min", top_k, size), lambda: size)
        best, indices = method.graph.node("aten::topk", [logits, count], ["Tensor", "Tensor"])
        weights = probabilities(best)
        kept = method.choose(number("lt", top_p, 1), lambda: nucleus(weights), lambda: weights)
        return tensor("gather", indices, 1, tensor("multinomial", kept, 1))

    def drawn() -> Variable:
        is_cut = number("or", number("gt", top_k, 0), number("lt", top_p, 1))
        return method.choose(is_cut, from_the_best, lambda: tensor("multinomial", probabilities(logits), 1))

    return method.choose(number("eq", temperature, 0), lambda: tensor("argmax", logits, 1, True), drawn)
