"""Rounds a matrix to int8 values, with a scale for each group of inputs."""

import torch

# How many neighbouring inputs share a scale. The runtime's kInt8Weights has the same.
GROUP = 32
# What a group's largest weight may become. They are close, so that no choice is much worse than the first on any input.
_LARGEST_VALUES = [127 - step / 2 for step in range(16)]
# So many weights stay in cache while every scale is tried.
_WEIGHTS_AT_A_TIME = 1 << 18


def _steps(groups: torch.Tensor, scales: torch.Tensor) -> torch.Tensor:
    return (groups / scales).nan_to_num_(0).round_().clamp_(-127, 127)


def _round_rows(rows: torch.Tensor, energy: torch.Tensor | None) -> tuple[torch.Tensor, torch.Tensor]:
    groups = rows.float().contiguous().unflatten(1, (-1, GROUP))
    largest = groups.abs().amax(-1, keepdim=True)
    best = (largest / _LARGEST_VALUES[0]).to(rows.dtype)
    if energy is not None:
        least_cost = torch.full_like(largest, torch.inf)
        for value in _LARGEST_VALUES:
            scales = (largest / value).to(rows.dtype)
            errors = _steps(groups, scales).mul_(scales).sub_(groups)
            cost = errors.square_().mul_(energy.view(-1, GROUP)).sum(-1, keepdim=True)
            best = torch.where(cost < least_cost, scales, best)
            least_cost = torch.minimum(cost, least_cost)
    return _steps(groups, best).to(torch.int8).flatten(1), best.squeeze(-1)


def values_and_scales(matrix: torch.Tensor, energy: torch.Tensor | None) -> tuple[torch.Tensor, torch.Tensor]:
    """`matrix` is [outputs, inputs], and `energy` the mean square of each input, where that is known.

    A few inputs of a trained layer are often far larger than the rest, and the error in their weights then makes most
    of the result's. So each group takes the scale under which those happen to round best.
    """
    pieces = matrix.detach().split(max(_WEIGHTS_AT_A_TIME // matrix.shape[1], 1))
    values, scales = zip(*(_round_rows(rows, energy) for rows in pieces), strict=True)
    return torch.cat(values), torch.cat(scales)
