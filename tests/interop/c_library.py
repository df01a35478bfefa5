"""The C API through ctypes, as any other language would bind it."""

import ctypes as c
import re

import numpy as np
from outside import PREFIX

library = c.CDLL(PREFIX / "lib/libmodelrun.so")
library.modelrun_last_error.restype = library.modelrun_version.restype = c.c_char_p
HEADER = (PREFIX / "include/modelrun/c_api.h").read_text()
KINDS = re.findall(r"MODELRUN_(\w+) =", HEADER.partition("enum modelrun_kind")[2])
FAILED, NULL_ARGUMENT = 1, 2
READ_ONLY = 1
Deleter = c.CFUNCTYPE(None, c.c_void_p)
TYPE_CODES = {"i": 0, "u": 1, "f": 2, "c": 5, "b": 6}


class Managed(c.Structure):
    """DLManagedTensorVersioned, flattened."""

    _fields_ = [
        *[("major", c.c_uint32), ("minor", c.c_uint32), ("context", c.c_void_p), ("deleter", Deleter)],
        *[("flags", c.c_uint64), ("data", c.c_void_p), ("device_type", c.c_int32), ("device_id", c.c_int32)],
        *[("ndim", c.c_int32), ("code", c.c_uint8), ("bits", c.c_uint8), ("lanes", c.c_uint16)],
        *[("shape", c.POINTER(c.c_int64)), ("strides", c.POINTER(c.c_int64)), ("byte_offset", c.c_uint64)],
    ]


class Argument(c.Structure):
    _fields_ = [("name", c.c_char_p), ("value", c.c_void_p)]


class LoadOptions(c.Structure):
    _fields_ = [("threads", c.c_int32), ("no_optimize", c.c_bool), ("precision", c.c_int32)]


class CallOptions(c.Structure):
    _fields_ = [("timeout_seconds", c.c_double), ("memory_limit", c.c_size_t)]


class Failure(Exception):
    def __init__(self, status):
        super().__init__(library.modelrun_last_error().decode())
        self.status = status


class Value(c.c_void_p):
    def __del__(self):
        library.modelrun_value_free(self)


class Module(c.c_void_p):
    def __del__(self):
        library.modelrun_module_free(self)


def do(function, *arguments):
    arguments = [each.encode() if isinstance(each, str) else each for each in arguments]
    if status := getattr(library, f"modelrun_{function}")(*arguments):
        raise Failure(status)


def get(kind, function, *arguments):
    """Calls a function whose last parameter is its output."""
    output = kind()
    do(function, *arguments, c.byref(output))
    return output


def describe(array, **fields):
    sizes = c.c_int64 * array.ndim
    described = {"major": 1, "data": array.ctypes.data, "device_type": 1, "ndim": array.ndim}
    described |= {"code": TYPE_CODES[array.dtype.kind], "bits": 8 * array.itemsize, "lanes": 1}
    described |= {"shape": sizes(*array.shape), "strides": sizes(*(step // array.itemsize for step in array.strides))}
    return Managed(**described | fields)


def handles(items):
    values = [to_c(item) for item in items]
    array = (c.c_void_p * len(values))(*(value.value for value in values))
    array.keep_alive = values
    return array


def to_c(item):
    match item:
        case Value():
            return item
        case None:
            return get(Value, "new_none")
        case bool():
            return get(Value, "new_bool", c.c_bool(item))
        case int():
            return get(Value, "new_int", c.c_int64(item))
        case float():
            return get(Value, "new_float", c.c_double(item))
        case complex():
            return get(Value, "new_complex", c.c_double(item.real), c.c_double(item.imag))
        case str():
            return get(Value, "new_string", item, c.c_size_t(len(item.encode())))
        case np.ndarray():
            return get(Value, "new_tensor_copy", c.byref(describe(item)))
        case dict():
            return get(Value, "new_dict", handles(item), handles(item.values()), c.c_size_t(len(item)))
    return get(Value, f"new_{type(item).__name__}", handles(item), c.c_size_t(len(item)))


def export(value, device="cpu"):
    return get(c.POINTER(Managed), "value_tensor", value, device).contents


def read_and_delete(tensor):
    """Ignores the strides, as the API lets its callers do."""
    kind = {code: kind for kind, code in TYPE_CODES.items()}[tensor.code]
    shape = tensor.shape[: tensor.ndim]
    data = c.string_at(tensor.data, int(np.prod(shape)) * tensor.bits // 8)
    array = np.frombuffer(data, f"{kind}{tensor.bits // 8}").reshape(shape)
    tensor.deleter(c.addressof(tensor))
    return array


def from_c(value):
    match kind := KINDS[get(c.c_int, "value_kind", value).value]:
        case "NONE":
            return None
        case "BOOL" | "INT" | "FLOAT":
            scalar = {"BOOL": c.c_bool, "INT": c.c_int64, "FLOAT": c.c_double}[kind]
            return get(scalar, f"value_{kind.lower()}", value).value
        case "COMPLEX":
            real = c.c_double()
            imaginary = get(c.c_double, "value_complex", value, c.byref(real))
            return complex(real.value, imaginary.value)
        case "STRING":
            text = c.c_void_p()
            length = get(c.c_size_t, "value_string", value, c.byref(text))
            return c.string_at(text, length.value).decode()
        case "TENSOR":
            return read_and_delete(export(value))
        case "DICT":
            keys = Value()
            items = get(Value, "value_entries", value, c.byref(keys))
            return dict(zip(from_c(keys), from_c(items), strict=True))
        case "OBJECT":
            return value
    length = get(c.c_size_t, "value_length", value).value
    items = [from_c(get(Value, "value_item", value, c.c_size_t(index))) for index in range(length)]
    return items if kind == "LIST" else tuple(items)


def load(path, **options):
    return get(Module, "load", str(path), c.byref(LoadOptions(**options)))


def call(module, method, *args, options=None, **kwargs):
    """Returns the handle."""
    values = handles([*args, *kwargs.values()])
    names = [None] * len(args) + [name.encode() for name in kwargs]
    arguments = (Argument * len(names))(*zip(names, values, strict=True))
    return get(Value, "module_call", module, method, arguments, c.c_size_t(len(names)), options and c.byref(options))
