#pragma once

#include <modelrun/value.h>

namespace modelrun::ir {

/// An attribute that the text only hints at, as in `value=<Tensor>`. It prints as it was read, and cannot run.
struct ElidedValue final : RefCounted {
  explicit ElidedValue(std::string_view as_written) : text(as_written) {}

  /// Null if `value` is anything else.
  static const ElidedValue* from(const Value& value) {
    return value.is_opaque() ? dynamic_cast<const ElidedValue*>(value.identity()) : nullptr;
  }

  const std::string text;
};

}  // namespace modelrun::ir
