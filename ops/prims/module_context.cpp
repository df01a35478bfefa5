// Operators through which a program follows the module that it runs in.

#include <algorithm>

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

/// For a dtype that the program took from one of the module's own tensors, and that export wrote down as a literal.
DType module_dtype(DType literal) {
  const Context& context = current_context();
  const bool is_converted = context.converted_dtype && is_floating(*context.converted_dtype);
  return is_converted && (literal == DType::Float32 || literal == context.package_dtype) ? *context.converted_dtype
                                                                                         : literal;
}

/// Stands where an autograd.Function gave `result`. It has no gradient, since export keeps only the forward half.
/// A view would inherit the history of `result`, so there is a copy whenever a gradient could come this way.
Tensor custom_backward(const Tensor& result, const std::vector<Tensor>& inputs) {
  return result.requires_grad() || std::ranges::any_of(inputs, &Tensor::requires_grad) ? result.clone() : result;
}

}  // namespace

MODELRUN_BUILTIN_OPERATORS() {
  register_op("modelrun::float_dtype(ScalarType literal) -> ScalarType", widen_literal);
  register_op("modelrun::module_dtype(ScalarType literal) -> ScalarType", module_dtype);
  register_op("modelrun::custom_backward(Tensor(a) result, Tensor[] inputs) -> Tensor(a)", custom_backward,
              {.any_device = true});
  register_op("modelrun::device() -> Device", [] { return current_context().device; });
  register_op("modelrun::copy_literal(t literal) -> t", copy_literal, kAnyDevice);
  register_op("modelrun::check(bool condition, str message) -> ()",
              [](bool condition, const std::string& message) { MODELRUN_CHECK(condition, "{}", message); },
              {.effects = Effects::Observable});
}

}  // namespace modelrun
