import ctypes as c
import enum
import re
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import hypothesis
import hypothesis.strategies as st
import modelrun
import numpy as np
import pytest
import torch
from interop.c_library import Failure, Module, Value, call, describe, do, from_c, get, library, load, to_c
from outside import DIGIT, DIGITS, PREFIX, ROOT, VERSION_1, build_with_cmake, build_with_pkg_config, run

from interop import c_library

X = np.array([1, 2], np.float32)


class Side(enum.Enum):
    LEFT = 1


class Place(NamedTuple):
    side: Side
    device: torch.device


class Stateful(torch.nn.Module):
    history: list[torch.Tensor]

    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(2))
        self.last = torch.zeros(2)
        self.history = [torch.zeros(2)]

    def forward(self, x):
        self.last = x
        self.total += x
        self.history[0].add_(x)
        return self.total, self.total[:1], self.history

    @torch.jit.export
    def double_in_place(self, x):
        x.mul_(2)

    @torch.jit.export
    def grow(self, items: list[int], count: int):
        for index in range(count):
            items.append(index)
        return len(items)

    @torch.jit.export
    def place(self) -> Place:
        return Place(Side.LEFT, self.total.device)

    @torch.jit.export
    def is_left(self, place: Place):
        return place.side == Side.LEFT


@pytest.fixture(scope="module")
def stateful_package(tmp_path_factory):
    path = tmp_path_factory.mktemp("c_api") / "größe.pkg"
    modelrun.convert(torch.jit.script(Stateful().eval()), path)
    return path


@pytest.fixture
def stateful(stateful_package):
    return load(stateful_package)


def test_the_example_builds_with_cmake_and_with_pkg_config(tmp_path):
    build_with_cmake(ROOT / "examples/c", PREFIX, tmp_path)
    assert run(tmp_path / "classify", DIGITS) == "7\n"
    program = build_with_pkg_config(ROOT / "examples/c/classify.c", PREFIX, tmp_path / "plain")
    assert run(program, DIGITS) == "7\n"
    assert run(program, VERSION_1, status=1) == ""


def test_results_equal_the_python_package_on_many_threads():
    module = load(DIGITS, threads=1)
    batches = [np.load(DIGIT).repeat(count, axis=0) / count for count in range(1, 17)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda batch: from_c(call(module, "forward", batch)), batches))
    reference = modelrun.load(DIGITS)
    for batch, result in zip(batches, results, strict=True):
        np.testing.assert_allclose(result, reference(batch), rtol=1e-5, atol=1e-5)


def test_keywords_methods_and_clones():
    module = load(VERSION_1, no_optimize=True)
    assert from_c(call(module, "forward", X, negate=True, turns=1)).tolist() == [-5.5, -10.5]
    clone = get(Module, "module_clone", module)
    assert from_c(call(module, "count", "λ")) == (6, {"seen": ["start", "λ"], "none": []})
    del module
    assert from_c(call(clone, "count", "b"))[1]["seen"] == ["start", "b"]


def test_reading_and_changing_a_module():
    module = load(VERSION_1)
    assert library.modelrun_version().decode() == modelrun.__version__
    assert "int turns=1" in from_c(get(Value, "module_methods", module))["forward"]
    assert from_c(get(Value, "module_metadata", module)) == {"purpose": "format version 1"}
    assert from_c(get(Value, "module_parameter_names", module)) == ["tied"]
    assert from_c(get(Value, "module_get", module, "layer.weight")).tolist() == [[1, 2], [3, 4]]
    weight = np.eye(2, dtype=np.float32)
    do("module_set", module, "layer.weight", get(Value, "new_tensor", c.byref(describe(weight))))
    weight[:] = 9
    do("module_to_dtype", module, "float64")
    do("module_to_device", module, "cpu")
    result = from_c(call(module, "forward", X))
    assert (result.dtype, result.tolist()) == (np.float64, [1.5, 1.5])


def test_saving_and_loading_from_memory(tmp_path):
    contents = (ROOT / "tests/fixtures/format_v2.pkg").read_bytes()
    module = get(Module, "load_bytes", contents, c.c_size_t(len(contents)), None)
    binary = get(Value, "value_field", get(Value, "module_metadata", module), "binary")
    text, length = c.c_void_p(), c.c_size_t()
    do("value_string", binary, c.byref(text), c.byref(length))
    assert c.string_at(text, length.value) == bytes(range(256))
    do("module_eval", module)
    call(module, "count", "b")
    do("module_save", module, str(tmp_path / "now.pkg"))
    assert from_c(call(load(tmp_path / "now.pkg"), "count", "c"))[0] == 8
    do("module_reset_state", module)
    assert from_c(call(module, "count", "d"))[0] == 7


LEAVES = st.one_of(
    st.none(), st.booleans(), st.integers(-(2**63), 2**63 - 1), st.floats(), st.complex_numbers(), st.text()
)


@hypothesis.settings(derandomize=True, max_examples=60, deadline=None, suppress_health_check=["too_slow"])
@hypothesis.given(st.recursive(LEAVES, lambda a: st.lists(a) | st.tuples(a, a) | st.dictionaries(st.text(), a)))
def test_values_come_back_as_they_went_in(value):
    assert repr(from_c(to_c(value))) == repr(value)


@pytest.mark.parametrize("dtype", ["?", "u1", "i1", "i2", "i4", "i8", "f2", "f4", "f8", "c8", "c16"])
def test_tensors_come_back_dense(dtype):
    base = np.arange(24).reshape(2, 3, 4).astype(dtype)
    for array in (base, base.T, base[:, ::2, 1], base[:0], base[1, 1, 1, ...]):
        np.testing.assert_array_equal(from_c(to_c(array)), array, strict=True)


def test_a_result_does_not_change_with_the_state(stateful):
    first = call(stateful, "forward", X)
    call(stateful, "forward", X)
    total, view, history = from_c(first)
    assert (total.tolist(), view.tolist(), history[0].tolist()) == ([1, 2], [1], [1, 2])


def test_shared_memory_is_released_once_nothing_needs_it(stateful_package):
    module = load(stateful_package)
    released = []
    array = X.copy()
    tensor = describe(array, deleter=c_library.Deleter(released.append))
    value = get(Value, "new_tensor", c.byref(tensor))
    call(module, "double_in_place", value)
    assert array.tolist() == [2, 4]
    call(module, "forward", value)
    exported = c_library.export(value, None)
    assert exported.data == array.ctypes.data
    del value, module
    assert released == []
    assert c_library.read_and_delete(exported).tolist() == [2, 4]
    assert released == [c.addressof(tensor)]


def test_a_read_only_tensor_stays_so(stateful):
    value = get(Value, "new_tensor", c.byref(describe(X, flags=c_library.READ_ONLY)))
    with pytest.raises(Failure, match="read-only"):
        call(stateful, "double_in_place", value)
    exported = c_library.export(value)
    assert exported.flags == c_library.READ_ONLY
    assert c_library.read_and_delete(exported).tolist() == [1, 2]


def test_a_method_cannot_change_a_list(stateful):
    items = to_c([7])
    assert from_c(call(stateful, "grow", items, 2)) == 3
    assert from_c(items) == [7]


def test_fields_objects_and_devices(stateful):
    place = call(stateful, "place")
    assert from_c(get(Value, "value_field", place, "device")) == "cpu"
    side = get(Value, "value_field", place, "side")
    assert from_c(get(Value, "value_field", side, "name")) == "LEFT"
    assert from_c(call(stateful, "is_left", (side, "cpu"))) is True
    assert from_c(get(Value, "value_field", to_c({"a": 1}), "a")) == 1


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"major": 2}, "version 1, not 2"),
        ({"ndim": -1}, "dimensions, not -1"),
        ({"shape": None}, "no shape"),
        ({"data": None}, "no data"),
        ({"lanes": 0}, "one lane"),
        ({"code": 1}, "no dtype"),
        ({"device_type": 4}, "device type 4"),
        ({"byte_offset": 1}, "not aligned"),
        ({"shape": (c.c_int64 * 1)(-2)}, "negative"),
        ({"strides": (c.c_int64 * 1)(-1)}, "negative strides"),
    ],
)
def test_a_bad_tensor_is_refused_and_released(fields, message):
    released = []
    tensor = describe(X, deleter=c_library.Deleter(released.append), **fields)
    with pytest.raises(Failure, match=message):
        get(Value, "new_tensor", c.byref(tensor))
    assert len(released) == 1


FAILURES = {
    "No such file": lambda module: load("absent.pkg"),
    "number of threads": lambda module: load(DIGITS, threads=-1),
    "cannot load operators": lambda module: do("load_ops", "absent.so"),
    "no method 'backward'": lambda module: call(module, "backward"),
    "missing value for argument 'x'": lambda module: call(module, "forward"),
    "Expected a value of type 'Tensor'": lambda module: call(module, "forward", 1),
    "timeout": lambda module: call(module, "grow", [], 10**7, options=c_library.CallOptions(timeout_seconds=1e-6)),
    "limit": lambda module: call(module, "grow", [], 10**7, options=c_library.CallOptions(memory_limit=4096)),
    "float3": lambda module: do("module_to_dtype", module, "float3"),
    "tpu": lambda module: do("module_to_device", module, "tpu"),
    "no attribute 'absent'": lambda module: get(Value, "module_get", module, "absent"),
    "int": lambda module: get(c.c_int64, "value_int", to_c("1")),
    "out of range": lambda module: get(Value, "value_item", to_c([1]), c.c_size_t(1)),
    "KeyError": lambda module: get(Value, "value_field", to_c({}), "a"),
    "no field 'a'": lambda module: get(Value, "value_field", to_c((1,)), "a"),
}


@pytest.mark.parametrize("message", FAILURES)
def test_a_failure_is_a_status_and_leaves_the_module_usable(stateful, message):
    with pytest.raises(Failure, match=message) as failure:
        FAILURES[message](stateful)
    assert failure.value.status == c_library.FAILED
    assert from_c(call(stateful, "forward", X))[0].tolist() == [1, 2]


def test_every_function_refuses_null_pointers():
    declarations = re.findall(r"MODELRUN_API modelrun_status (\w+)\((.*?)\);", c_library.HEADER, re.DOTALL)
    assert len(declarations) > 30
    for name, parameters in declarations:
        arguments = [c.c_double() if re.match(r"\s*double ", each) else None for each in parameters.split(",")]
        assert getattr(library, name)(*arguments) == c_library.NULL_ARGUMENT, name
        assert library.modelrun_last_error().endswith(b"must not be null")


def test_a_failure_clears_the_output_and_its_message_stays_on_the_thread():
    output = c.c_void_p(1)
    assert library.modelrun_load(b"absent.pkg", None, c.byref(output)) == c_library.FAILED
    assert output.value is None
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(library.modelrun_last_error).result() == b""
    assert b"absent.pkg" in library.modelrun_last_error()
