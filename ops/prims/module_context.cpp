// Operators through which a program follows the module that it runs in.

#include "core/base/check.h"
#include "core/dispatch/builtin.h"
#include "core/dispatch/context.h"
#include "ops/support/tensor_options.h"

namespace modelrun {
namespace {

Value copy_literal(const Value& literal) {
  if (literal.is_tensor()) {
    const Tensor& tensor = literal.to_tensor();
    return tensor.dim() == 0 ? tensor.clone() : tensor.clone().to(current_context().device);
  }
  if (literal.is_dict()) {
    Value copy = Value::dict();
    for (const auto& [key, item] : literal.to_dict().entries())
      copy.to_dict().set(copy_literal(key), copy_literal(item));
    return copy;
  }
  if (!literal.is_list() && !literal.is_tuple()) return literal;
  ValueList items;
  items.reserve(literal.items().size());
  for (const Value& item : literal.items()) items.push_back(copy_literal(item));
  return literal.is_list() ? Value::list(std::move(items)) : make_ref<Tuple>(std::move(items), literal.to_tuple().type);
}

}  // namespace

MODELRUN_BUILTIN_OPERATORS() {
  register_op("modelrun::float_dtype(ScalarType literal) -> ScalarType", widen_literal);
  register_op("modelrun::device() -> Device", [] { return current_context().device; });
  register_op("modelrun::copy_literal(t literal) -> t", copy_literal, kAnyDevice);
  register_op("modelrun::check(bool condition, str message) -> ()",
              [](bool condition, const std::string& message) { MODELRUN_CHECK(condition, "{}", message); },
              {.effects = Effects::Observable});
}

}  // namespace modelrun
