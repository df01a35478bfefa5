#pragma once

#include <modelrun/modelrun.h>
#include <nanobind/nanobind.h>

#include "gil.h"

/// The extension module `modelrun._native`. Unless they say otherwise, its functions need the GIL.
namespace modelrun::python {

namespace nb = nanobind;

void bind_tensor(nb::module_& module);
void bind_gradients(nb::module_& module);
void bind_object(nb::module_& module);
void bind_module(nb::module_& module);
void bind_operators(nb::module_& module);
void bind_builder(nb::module_& module);
void bind_quantization(nb::module_& module);

/// Takes over the result of a C API call, which is null on an error.
inline nb::object checked(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

/// Text from a package need not be valid UTF-8.
inline nb::object to_text(std::string_view text) {
  return checked(PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "backslashreplace"));
}

/// The contiguous memory of a bytes-like object, which stays in place while this lives.
class Buffer {
 public:
  explicit Buffer(nb::handle object) {
    if (PyObject_GetBuffer(object.ptr(), &view_, PyBUF_SIMPLE) != 0) throw nb::python_error();
  }
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer() { PyBuffer_Release(&view_); }

  std::string_view text() const { return {static_cast<const char*>(view_.buf), static_cast<size_t>(view_.len)}; }
  std::span<const std::byte> bytes() const { return std::as_bytes(std::span(text())); }

 private:
  Py_buffer view_{};
};

/// Valid while `text`, a str, lives.
inline std::string_view text_of(nb::handle text) {
  Py_ssize_t size = 0;
  const char* data = PyUnicode_AsUTF8AndSize(text.ptr(), &size);
  if (data == nullptr) throw nb::python_error();
  return {data, static_cast<size_t>(size)};
}

}  // namespace modelrun::python
