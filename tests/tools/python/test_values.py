"""What crosses between Python and the runtime."""

import enum
import gc
import pickle
import sys
import types

import modelrun
import numpy as np
import pytest
import torch
from exporting import fresh_path
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as numpy_strategies
from modelrun.converter.builder import PackageBuilder

DTYPES = ["?", "u1", "i1", "i2", "i4", "i8", "f2", "f4", "f8", "c8", "c16"]


@pytest.fixture(scope="module")
def echo():
    """A method for each of a few types, which returns its argument."""
    types = {"any": "Any", "tensor": "Tensor", "int": "int", "str": "str", "point": "tests.Point(x : int, y : Tensor)"}
    package, path = PackageBuilder(), fresh_path()
    package.add_class("tests.Echo", methods=list(types))
    package.set_root(package.make_object("tests.Echo"))
    for name, type_ in types.items():
        graph = f"graph(%self : tests.Echo, %x : {type_}):\n  return (%x)\n"
        package.add_function(f"tests.Echo.{name}", f"{name}(tests.Echo self, {type_} x) -> ({type_})", graph)
    package.write(path)
    return modelrun.load(path)


@settings(derandomize=True, deadline=None, database=None)
@given(st.data(), st.sampled_from(DTYPES), st.sampled_from("<>"), numpy_strategies.array_shapes(min_dims=0, min_side=0))
def test_any_array_keeps_its_values(data, dtype, byte_order, shape):
    whole = data.draw(numpy_strategies.arrays(byte_order + dtype, shape))
    array = np.asarray(whole[data.draw(numpy_strategies.basic_indices(shape, allow_newaxis=True))]).T
    copy = modelrun.call_op("aten::clone", array)
    assert copy.dtype == np.dtype(dtype) and copy.flags.writeable
    np.testing.assert_array_equal(copy, array, strict=False)


def test_arrays_are_shared_and_kept_alive(echo):
    array = np.arange(6.0).reshape(2, 3)[:, 1:]
    references = sys.getrefcount(array)
    result = echo.tensor(array)
    assert np.shares_memory(result, array) and result.strides == array.strides
    del result
    assert sys.getrefcount(array) == references
    result = echo.tensor(np.arange(3.0))
    gc.collect()
    assert result.tolist() == [0, 1, 2]


def test_writes_that_could_not_reach_the_caller_are_refused():
    unaligned = np.zeros(17, np.uint8)[1:].view(np.float64)
    for array in (
        np.frombuffer(bytes(16)),
        np.broadcast_to(np.zeros(1), 2),
        np.zeros(2)[::-1],
        np.zeros(2, ">f8"),
        unaligned,
    ):
        assert modelrun.call_op("aten::add.Scalar", array, 1).tolist() == [1, 1]
        with pytest.raises(modelrun.Error, match="pass a copy"):
            modelrun.call_op("aten::fill_.Scalar", array, 1)
        assert not array.any()


def test_numpy_scalars_follow_the_declared_type(echo):
    assert type(echo.int(np.int32(3))) is int
    assert echo.tensor(np.float32(1.5)).dtype == np.float32


def test_an_enum_is_its_name_where_a_string_is_declared(echo):
    member = enum.IntEnum("Mode", "FAST")(1)
    assert (echo.str(member), echo.int(member)) == ("FAST", 1)


def test_pytorchs_tensors(echo):
    values = torch.tensor([1 + 2j, 3 - 1j])
    for tensor in (
        values.conj(),
        values.conj().imag,
        torch.ones(2, requires_grad=True),
        torch.ones(0, 3),
        torch.tensor(True),
    ):
        assert echo.tensor(tensor).tolist() == tensor.tolist()


def test_bfloat16_comes_back_as_a_tensor(echo):
    original = torch.tensor([[1.5, -2.0]], dtype=torch.bfloat16)
    result = echo.tensor(echo.tensor(original))
    assert (type(result), result.dtype, result.shape, result.device) == (modelrun.Tensor, "bfloat16", (1, 2), "cpu")
    assert np.asarray(result).tolist() == [[1.5, -2.0]] and np.asarray(result, np.float64).dtype == np.float64
    assert torch.equal(torch.from_dlpack(result), original)
    assert pickle.loads(pickle.dumps(result)).dtype == "bfloat16"


def test_plain_values_and_containers(echo):
    value = {"b": [1, 2.5, True, None, 1j, "größe"], "a": (2**63 - 1, {}), 3: []}
    assert repr(echo.any(value)) == repr(value)
    assert echo.any(types.MappingProxyType({"a": 1})) == {"a": 1}
    point = pickle.loads(pickle.dumps(echo.point((1, np.ones(1)))))
    assert (type(point).__name__, point.x, point.y.tolist()) == ("Point", 1, [1])


def test_a_container_that_appears_often_is_converted_once(echo):
    value = []
    for _ in range(100):
        value = [value, value]
    first, second = echo.any(value)
    assert first is second


def test_values_that_cannot_cross(echo):
    loop = []
    loop.append(loop)
    for value, message in (
        (object(), "type 'object'"),
        (np.zeros(1, np.uint32), "uint32"),
        (np.array(["a"]), "U1"),
        (torch.eye(2).to_sparse(), "layout"),
        (2**63, "64 bits"),
        (loop, "nested"),
    ):
        with pytest.raises(modelrun.Error, match=f"argument 'x'.*{message}"):
            echo.any(value)


def test_call_op_binds_keywords_and_defaults():
    assert modelrun.call_op("aten::add.Tensor", np.ones(1), other=np.ones(1), alpha=2) == 3
    assert modelrun.operators()["aten::relu"] == "aten::relu(Tensor self) -> Tensor"
    for args, keywords in (((), {}), ((np.ones(1),) * 2, {}), ((np.ones(1),), {"slope": 1})):
        with pytest.raises(modelrun.Error, match="Declaration"):
            modelrun.call_op("aten::relu", *args, **keywords)
