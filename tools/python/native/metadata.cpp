#include "metadata.h"

namespace modelrun::python {

nb::dict metadata_to_python(const Metadata& metadata) {
  nb::dict result;
  for (const auto& [key, value] : metadata) {
    PyObject* text = PyUnicode_DecodeUTF8(value.data(), static_cast<Py_ssize_t>(value.size()), nullptr);
    if (text == nullptr) PyErr_Clear();
    result[to_text(key)] = text != nullptr ? nb::steal(text) : nb::bytes(value.data(), value.size());
  }
  return result;
}

Metadata read_metadata(nb::handle mapping) {
  Metadata metadata;
  for (const nb::handle entry : checked(PyMapping_Items(mapping.ptr()))) {
    const nb::object key = entry[0];
    const nb::object value = entry[1];
    const bool is_text = nb::isinstance<nb::str>(value);
    if (!nb::isinstance<nb::str>(key) || (!is_text && PyObject_CheckBuffer(value.ptr()) == 0))
      throw nb::type_error("metadata must map each str to a str or to bytes");
    metadata.emplace(text_of(key), is_text ? text_of(value) : Buffer(value).text());
  }
  return metadata;
}

}  // namespace modelrun::python
