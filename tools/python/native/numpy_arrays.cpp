#include "numpy_arrays.h"

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#include <numpy/arrayobject.h>

#include <algorithm>
#include <array>

namespace modelrun::python {
namespace {

struct NumpyType {
  DType dtype;
  char kind;
  int number;
};

constexpr NumpyType kNumpyTypes[] = {{DType::Float32, 'f', NPY_FLOAT32},
                                     {DType::Int64, 'i', NPY_INT64},
                                     {DType::Bool, 'b', NPY_BOOL},
                                     {DType::Float64, 'f', NPY_FLOAT64},
                                     {DType::Float16, 'f', NPY_FLOAT16},
                                     {DType::Int32, 'i', NPY_INT32},
                                     {DType::Int16, 'i', NPY_INT16},
                                     {DType::Int8, 'i', NPY_INT8},
                                     {DType::UInt8, 'u', NPY_UINT8},
                                     {DType::Complex64, 'c', NPY_COMPLEX64},
                                     {DType::Complex128, 'c', NPY_COMPLEX128}};

PyArrayObject* as_array(nb::handle object) { return reinterpret_cast<PyArrayObject*>(object.ptr()); }

DType dtype_of_descriptor(PyArray_Descr* descriptor) {
  if (!PyTypeNum_ISUSERDEF(descriptor->type_num)) {
    for (const NumpyType& type : kNumpyTypes) {
      if (type.kind == descriptor->kind && element_size(type.dtype) == PyDataType_ELSIZE(descriptor)) return type.dtype;
    }
  }
  // ml_dtypes adds bfloat16 to NumPy.
  const nb::str name(nb::handle(reinterpret_cast<PyObject*>(descriptor)));
  if (text_of(name) == "bfloat16") return DType::BFloat16;
  throw Error("NumPy's dtype " + std::string(text_of(name)) +
              " has no tensor equivalent. Use bool, uint8, a signed integer, a float or a complex dtype");
}

bool tensor_can_describe(PyArrayObject* array) {
  if (!PyArray_ISALIGNED(array) || PyArray_ISBYTESWAPPED(array)) return false;
  for (int dim = 0; dim < PyArray_NDIM(array); ++dim) {
    const npy_intp stride = PyArray_STRIDE(array, dim);
    if (PyArray_DIM(array, dim) > 1 && (stride < 0 || stride % PyArray_ITEMSIZE(array) != 0)) return false;
  }
  return true;
}

Tensor borrow(nb::object holder, DType dtype) {
  PyArrayObject* array = as_array(holder);
  Shape sizes;
  Shape strides;
  for (int dim = 0; dim < PyArray_NDIM(array); ++dim) {
    sizes.push_back(PyArray_DIM(array, dim));
    strides.push_back(std::max<int64_t>(PyArray_STRIDE(array, dim), 0) / element_size(dtype));
  }
  if (PyArray_SIZE(array) == 0) return empty(sizes, dtype);
  return from_blob(PyArray_DATA(array), sizes, strides, dtype, {}, make_owner(holder.release().ptr(), &Py_DecRef));
}

nb::object native_copy(nb::handle array) {
  PyArray_Descr* native = PyArray_DescrFromType(PyArray_TYPE(as_array(array)));
  return checked(PyArray_FromArray(as_array(array), native, NPY_ARRAY_CARRAY | NPY_ARRAY_ENSURECOPY));
}

void release_storage(PyObject* capsule) { static_cast<Storage*>(PyCapsule_GetPointer(capsule, nullptr))->release(); }

}  // namespace

void import_numpy() {
  if (_import_array() < 0) throw nb::python_error();
}

bool is_numpy_array(nb::handle object) { return PyArray_Check(object.ptr()); }

bool is_numpy_scalar(nb::handle object) {
  return PyArray_IsScalar(object.ptr(), Generic) && !PyArray_IsScalar(object.ptr(), Character);
}

std::optional<DType> numpy_dtype(nb::handle object) {
  const bool is_scalar_type = PyType_Check(object.ptr()) &&
                              PyType_IsSubtype(reinterpret_cast<PyTypeObject*>(object.ptr()), &PyGenericArrType_Type);
  if (!is_scalar_type && !PyArray_DescrCheck(object.ptr())) return std::nullopt;
  const nb::object descriptor = nb::handle(reinterpret_cast<PyObject*>(&PyArrayDescr_Type))(object);
  return dtype_of_descriptor(reinterpret_cast<PyArray_Descr*>(descriptor.ptr()));
}

Tensor from_numpy(nb::handle object) {
  nb::object array = is_numpy_array(object) ? nb::borrow(object) : checked(PyArray_FromScalar(object.ptr(), nullptr));
  const DType dtype = dtype_of_descriptor(PyArray_DESCR(as_array(array)));
  const char* refusal = nullptr;
  if (!PyArray_ISWRITEABLE(as_array(array))) refusal = "the argument is a read-only array: pass a copy";
  if (!tensor_can_describe(as_array(array))) {
    array = native_copy(array);
    refusal = "the argument is an array with negative strides, swapped bytes or unaligned items: pass a copy";
  }
  Tensor tensor = borrow(std::move(array), dtype);
  if (refusal != nullptr) tensor.storage()->refuse_writes(refusal);
  return tensor;
}

bool numpy_can_view(const Tensor& tensor) { return tensor.device().is_cpu() && tensor.dtype() != DType::BFloat16; }

nb::object numpy_view(const Tensor& tensor, bool writable) {
  const NumpyType* type = std::ranges::find(kNumpyTypes, tensor.dtype(), &NumpyType::dtype);
  const int rank = static_cast<int>(tensor.dim());
  std::array<npy_intp, kMaxRank> byte_strides;
  // The stride of a dimension that is never stepped along may be too large to scale.
  for (int dim = 0; dim < rank; ++dim) {
    if (__builtin_mul_overflow(tensor.strides()[dim], tensor.element_size(), &byte_strides[dim])) byte_strides[dim] = 0;
  }
  nb::object array = checked(PyArray_New(&PyArray_Type, rank, tensor.sizes().data(), type->number, byte_strides.data(),
                                         tensor.numel() == 0 ? nullptr : tensor.raw_data(), 0,
                                         writable && tensor.numel() != 0 ? NPY_ARRAY_WRITEABLE : 0, nullptr));
  if (tensor.numel() == 0) return array;
  nb::object base = checked(PyCapsule_New(tensor.storage().get(), nullptr, &release_storage));
  tensor.storage()->retain();
  if (PyArray_SetBaseObject(as_array(array), base.release().ptr()) < 0) throw nb::python_error();
  return array;
}

}  // namespace modelrun::python
