"""Quantizes a package that is written already, so that it needs no PyTorch and serves every source."""

import bisect
import collections
import contextlib
import dataclasses
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from modelrun import _native
from modelrun._native import Error
from modelrun.converter import reporting
from modelrun.converter.options import WIDER_FORMATS, Options
from modelrun.converter.quantize import calibration
from modelrun.converter.quantize.calibration import Call, Moments
from modelrun.converter.quantize.rounding import GROUP, ROTATION, Floats, Form, exact_form, round_matrix

_MIN_ELEMENTS = 4096
# A convolution with fewer channels in a group, such as the first of a network, would gain nothing and lose much.
_MIN_CHANNELS = 16


@dataclasses.dataclass(frozen=True)
class _Weight:
    name: str
    kinds: Sequence[str]
    # With the outputs first.
    tensor: Any

    def matrix(self) -> Floats:
        floats = self.tensor
        if not isinstance(floats, np.ndarray):
            floats = _native.call_op("aten::to.dtype", floats, "float32")
        return np.asarray(floats, np.float32).reshape(self.tensor.shape[0], -1)

    def format_under(self, scheme: str) -> str:
        shape = self.tensor.shape
        is_large = math.prod(shape) >= _MIN_ELEMENTS
        if scheme == "w8a8" and list(self.kinds) != ["embedding"]:
            if not is_large or "transposed convolution" in self.kinds or shape[1] < _MIN_CHANNELS:
                return "w16a16"
            return "w8a8-rotated" if len(shape) == 2 and shape[1] % ROTATION == 0 else "w8a8"
        if not is_large or len(shape) != 2 or shape[1] % GROUP != 0:
            return "float"
        # An embedding's error goes into the model whole, with no sum to average it out.
        return "int8" if "embedding" in self.kinds else scheme

    def rounded(self, format: str, moments: Floats | None, scheme: str) -> Form:
        if format in ("float", "w16a16"):
            return Form(format)
        matrix = self.matrix()
        largest = float(np.abs(matrix).max())
        if not largest < 1e30:
            return Form("float")
        # Scales in float32 would add a quarter to 4-bit weights.
        wants_half = scheme == "int4" or str(self.tensor.dtype) == "float16"
        dtype = np.float16 if wants_half and 1e-2 < largest < 6e4 else np.float32
        if moments is not None and moments.ndim == 2 and "embedding" in self.kinds:
            # A row that is looked up must be right in itself.
            moments = moments.diagonal()
        return self._shaped(round_matrix(matrix, format, moments, dtype))

    def as_it_was(self, rounds_inputs: bool) -> Form:
        """For one that was quantized before. Any other grid than these is far coarser than the groups of int8."""
        matrix, is_matrix = self.matrix(), len(self.tensor.shape) == 2
        formats = ["w8a8"] if rounds_inputs and self.format_under("w8a8").startswith("w8a8") else []
        for format in formats + ["int4", "int8"] * is_matrix:
            if form := exact_form(matrix, format):
                return self._shaped(form)
        return self.rounded("w16a16" if rounds_inputs else self.format_under("int8"), None, "int8")

    def _shaped(self, form: Form) -> Form:
        if len(shape := self.tensor.shape) == 2:
            return form
        assert form.values is not None
        assert form.scales is not None
        return Form(form.format, form.values.reshape(shape), form.scales.reshape(-1, *[1] * (len(shape) - 1)))


def quantize(path: Path, request: Options, examples: Sequence[Call] = ()) -> None:
    """Replaces the package. `examples` stand in for calibration where there is none, but are trusted less."""
    scheme = request.quantize
    assert scheme is not None
    reporting.logger.info("quantizing")
    given = [] if request.calibration is None else calibration.calls_of(request.calibration)
    calls = given or examples
    if request.max_error is not None and not calls:
        raise Error("max_error needs inputs to measure the error on: give calibration")
    weights = [_Weight(*entry) for entry in _native.layer_weights(path)]
    formats = {index: weight.format_under(scheme) for index, weight in enumerate(weights)}
    chosen = [index for index, format in formats.items() if format not in ("float", "w16a16")]
    moments: dict[int, Floats | None] = {}
    # Without correlations, only a format that has groups gains from knowing the inputs.
    if given or (examples and scheme != "w8a8"):
        moments = _input_moments(path, {index: weights[index] for index in chosen}, calls, bool(given))
    forms = {
        index: weights[index].rounded(format, moments.get(index), scheme)
        for index, format in formats.items()
        if format != "float"
    }
    if all(form.values is None for form in forms.values()):
        layers = "and convolutions" if scheme == "w8a8" else f"and embeddings that have a multiple of {GROUP} inputs"
        raise Error(
            f"There is nothing to quantize: {scheme} is for the weights of linear layers {layers}, which must have at "
            f"least {_MIN_ELEMENTS} values and no other use"
        )
    if request.max_error is not None:
        wider = {
            index: weights[index].rounded(WIDER_FORMATS[scheme], moments.get(index), scheme)
            for index in chosen
            if formats[index] != WIDER_FORMATS[scheme]
        }
        for index in _too_sensitive(path, forms, wider, calls, request.max_error):
            forms[index] = wider[index]
            reporting.inform(f"{scheme}: {weights[index].name!r} is sensitive, and is kept as {wider[index].format}")

    counts = collections.Counter(form.format.removesuffix("-rotated") for form in forms.values())
    reporting.inform(f"{scheme}: stored {', '.join(f'{count} weight(s) as {name}' for name, count in counts.items())}")
    if request.max_error is not None:
        _report(path, forms, calls, f"{scheme}, on the {'calibration' if given else 'example'} inputs")
    else:
        for call in examples:
            _report(path, forms, [call], f"{scheme}, on the example inputs of {call.method}")
        if given:
            _report(path, forms, _first_of_each_method(given), f"{scheme}, on the first calibration batch")
    _store(path, forms)


def restore(path: Path, quantized_weights: Mapping[str, bool]) -> None:
    """Stores as whole numbers again the weights that were, given whether each one's inputs were quantized too."""
    weights = enumerate(_Weight(*entry) for entry in _native.layer_weights(path))
    _store(
        path,
        {
            index: each.as_it_was(quantized_weights[each.name])
            for index, each in weights
            if each.name in quantized_weights
        },
    )


def _store(path: Path, forms: Mapping[int, Form]) -> None:
    package = _native.with_stored_weights(path, dict(forms))
    package.verify()
    package.write(path)


def _input_moments(
    path: Path, weights: Mapping[int, _Weight], calls: Sequence[Call], is_calibration: bool
) -> dict[int, Floats | None]:
    sums = {index: Moments(weight.tensor.shape, is_calibration) for index, weight in weights.items()}
    # Reporting that an example fails is the check's job. Rounding can do without the figures.
    with contextlib.nullcontext() if is_calibration else contextlib.suppress(Error):
        calibration.measure_inputs(path, sums, calls)
    return {index: sums.pop(index).estimate() for index in weights}


def _first_of_each_method(calls: Sequence[Call]) -> list[Call]:
    """Few calls that reach most layers."""
    return list({call.method: call for call in reversed(calls)}.values())[::-1]


def _report(path: Path, forms: Mapping[int, Form], calls: Sequence[Call], subject: str) -> None:
    exact = calibration.results_of(path, {}, calls)
    reporting.inform(f"{subject}: {calibration.distance(calibration.results_of(path, forms, calls), exact)}")


def _too_sensitive(
    path: Path, forms: Mapping[int, Form], wider: Mapping[int, Form], calls: Sequence[Call], max_error: float
) -> list[int]:
    """The weights to widen so that the bound holds: those that cause the most error for their size, and few others."""
    exact = calibration.results_of(path, {}, calls)

    def error_with(widened: Sequence[int]) -> float:
        tried = {**forms, **{index: wider[index] for index in widened}}
        return calibration.distance(calibration.results_of(path, tried, calls), exact).mean

    if error_with([]) <= max_error:
        return []
    if (least := error_with(list(wider))) > max_error:
        raise Error(f"max_error={max_error} cannot be met: results move by {least:.3g} with every layer kept wider")

    probes = _first_of_each_method(calls)
    exact_probes = calibration.results_of(path, {}, probes)

    def harm(index: int) -> float:
        """The squares of independent errors add up."""
        error = calibration.distance(calibration.results_of(path, {index: forms[index]}, probes), exact_probes).mean
        values = forms[index].values
        return 0 if values is None else error**2 / values.size

    order = sorted(wider, key=harm, reverse=True)
    count = bisect.bisect_left(range(len(order)), True, 1, key=lambda count: error_with(order[:count]) <= max_error)
    return order[:count]
