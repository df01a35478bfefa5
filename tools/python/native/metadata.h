#pragma once

#include "python.h"

namespace modelrun::python {

/// A value is a str if it is UTF-8, and otherwise bytes.
nb::dict metadata_to_python(const Metadata& metadata);
/// From a mapping whose values are str or bytes-like.
Metadata read_metadata(nb::handle mapping);

}  // namespace modelrun::python
