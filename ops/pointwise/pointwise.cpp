#include "ops/pointwise/pointwise.h"

#include <unordered_map>

#include "core/base/check.h"
#include "core/dispatch/builtin.h"
#include "core/dispatch/context.h"
#include "core/tensor/fill_value.h"
#include "core/tensor/layout.h"
#include "ops/support/promotion.h"

namespace modelrun {
namespace {

/// Written only while the built-in operators are registered.
std::unordered_map<const Operator*, PointwiseRule>& rules() {
  static auto& table = *new std::unordered_map<const Operator*, PointwiseRule>();
  return table;
}

bool has_bit(uint8_t bits, size_t index) { return ((bits >> index) & 1U) != 0; }

int kind_of(DType dtype) {
  return is_floating(dtype) ? kFloats : is_integral(dtype) ? kIntegers : is_complex(dtype) ? kComplexes : kBools;
}

void check_one_dtype(const PointwiseRule& rule, Call call, DType dtype) {
  for (size_t i = 0; i < call.argument_count(); ++i) {
    if (!has_bit(rule.operands, i) || !call[i].is_tensor()) continue;
    const DType found = call[i].to_tensor().dtype();
    const bool reconciled = current_context().converted_dtype && is_floating(found) && is_floating(dtype);
    MODELRUN_CHECK(found == dtype || reconciled, "expected tensors of one dtype, but found {} and {}", dtype, found);
  }
}

DType promoted_dtype(const PointwiseRule& rule, Call call) {
  ResultType type;
  for (size_t i = 0; i < call.argument_count(); ++i) {
    if (has_bit(rule.operands, i)) type.add(call[i]);
  }
  const DType common = type.dtype();
  switch (rule.promotion) {
    case Promotion::Common:
      break;
    case Promotion::Floating:
      return at_least_floating(common);
    case Promotion::FloatingUnlessRounded:
      return call[call.argument_count() - 1].is_none() ? at_least_floating(common) : common;
    case Promotion::BoolToInteger:
      return common == DType::Bool ? DType::Int64 : common;
    case Promotion::Double:
      return is_complex(common) ? DType::Complex128 : DType::Float64;
    case Promotion::None:
      check_one_dtype(rule, call, common);
      break;
    case Promotion::Complex:
      check_one_dtype(rule, call, common);
      MODELRUN_CHECK(is_floating(common) && !is_half(common), "expected float32 or float64 tensors, but found {}",
                     common);
      return complex_dtype(common);
  }
  return common;
}

/// Whether reading `from` straight into the compute type could differ from passing through the promoted dtype.
bool needs_rounding(DType from, DType promoted) {
  if (from == promoted || promoted == compute_dtype(promoted) || from == DType::Bool) return false;
  return !is_integral(promoted) || promote_types(from, promoted) != promoted;
}

Scalar rounded(const Scalar& number, DType dtype) {
  if (!needs_rounding(number.dtype(), dtype)) return number;
  return dispatch_all(dtype, [&]<class T>() -> Scalar {
    if constexpr (std::is_integral_v<T>) {
      return number.to<T>();
    } else if constexpr (is_complex(dtype_of<T>())) {
      return std::complex<double>(number.to<T>());
    } else {
      return static_cast<double>(number.to<T>());
    }
  });
}

void run(const PointwiseRule& rule, bool in_place, Call call) {
  const DType dtype = promoted_dtype(rule, call);
  MODELRUN_CHECK((rule.accepts & kind_of(dtype)) != 0, "the operator is not implemented for {}", dtype);
  const DType result_dtype = rule.result == ResultKind::Promoted ? dtype
                             : rule.result == ResultKind::Bool   ? DType::Bool
                                                                 : real_dtype(dtype);
  // Every tensor goes in first, and in order, because that decides the strides of the result.
  Expression expression(dtype);
  PointwiseArguments::Slots slots;
  slots.fill(PointwiseArguments::kNoSlot);
  for (size_t i = 0; i < call.argument_count(); ++i) {
    if (!call[i].is_tensor()) continue;
    const Tensor& tensor = call[i].to_tensor();
    const bool converts = has_bit(rule.operands, i) && needs_rounding(tensor.dtype(), dtype);
    slots[i] = (converts ? expression(tensor.to(dtype)) : expression(tensor)).slot;
  }
  PointwiseArguments arguments(expression, call, slots, rule.operands, dtype);
  const Term result = rule.formula(arguments);

  if (in_place) {
    const Tensor& self = call[0].to_tensor();
    MODELRUN_CHECK(can_cast(result_dtype, self.dtype()), "result type {} can't be cast to the desired output type {}",
                   result_dtype, self.dtype());
    if (result_dtype == self.dtype() || result_dtype == compute_dtype(result_dtype)) {
      expression.update(result, self);
    } else {
      self.copy_(expression.evaluate(result, result_dtype));  // It rounds or wraps to its own dtype first.
    }
    call.result() = call[0];
  } else if (rule.contiguous_result && expression.plain_layout() == nullptr) {
    const Expression::Layout layout = expression.layout();
    Tensor out = empty(layout.sizes, result_dtype, layout.device);
    expression.evaluate_into(result, out);
    call.result() = std::move(out);
  } else {
    evaluate_for_call(expression, result, result_dtype, call);
  }
}

/// "add" gives "add_", and "__and__" gives "__iand__".
std::string in_place_schema(std::string_view name, std::string overload) {
  overload.insert(overload.find("(Tensor ") + std::string_view("(Tensor").size(), "(a!)");
  if (name.starts_with("__")) return fmt::format("aten::__i{}{} -> Tensor(a!)", name.substr(2), overload);
  return fmt::format("aten::{}_{} -> Tensor(a!)", name, overload);
}

void register_form(const std::string& schema, const PointwiseRule& rule, bool in_place) {
  const Operator& op = register_op(schema, [rule, in_place](Call call) { run(rule, in_place, call); }, kAnyDevice);
  MODELRUN_CHECK(op.schema().arguments.size() <= PointwiseArguments::kMaxCount, "{} has too many arguments", schema);
  rules().emplace(&op, rule);
}

}  // namespace

Term PointwiseArguments::operator[](size_t index) {
  if (slots_[index] != kNoSlot) return {&expression_, slots_[index]};
  const Scalar number = value(index).to_scalar();
  return expression_(has_bit(operands_, index) ? rounded(number, dtype_) : number);
}

Term PointwiseArguments::fitting(size_t index) {
  return is_tensor(index) ? (*this)[index] : expression_(rounded(fill_value(value(index).to_scalar(), dtype_), dtype_));
}

Term PointwiseArguments::unrounded(size_t index) {
  if (!is_half(dtype_)) return (*this)[index];
  if (!is_tensor(index)) return expression_(value(index).to_scalar());
  const Tensor& tensor = value(index).to_tensor();
  return tensor.numel() == 1 ? expression_(tensor) : (*this)[index];
}

void evaluate_for_call(Expression& expression, Term result, DType dtype, Call call) {
  const auto evaluate = [&](const Shape& sizes, const Shape& strides, Device device) {
    for (size_t i = 0; i < call.argument_count(); ++i) {
      if (!call.can_overwrite(i)) continue;
      const Tensor& dead = call[i].to_tensor();
      // A small view of a large storage would keep all of it alive.
      if (dead.dtype() != dtype || dead.device() != device || dead.storage()->size() != dead.nbytes()) continue;
      if (&dead.sizes() != &sizes && (dead.sizes() != sizes || dead.strides() != strides)) continue;
      dead.storage()->begin_write();
      expression.evaluate_into(result, dead);
      call.result() = call[i];
      return;
    }
    Tensor out = empty_strided(sizes, strides, dtype, device);
    expression.evaluate_into(result, out);
    call.result() = std::move(out);
  };
  if (const Tensor* like = expression.plain_layout()) return evaluate(like->sizes(), like->strides(), like->device());
  const Expression::Layout layout = expression.layout();
  evaluate(layout.sizes, layout.strides, layout.device);
}

void register_pointwise(std::initializer_list<std::string_view> names,
                        std::initializer_list<std::string_view> overloads, const PointwiseRule& rule, Forms forms) {
  for (const std::string_view name : names) {
    for (const std::string_view overload : overloads) {
      if (forms != Forms::InPlace) register_form(fmt::format("aten::{}{} -> Tensor", name, overload), rule, false);
      if (forms != Forms::Functional) register_form(in_place_schema(name, std::string(overload)), rule, true);
    }
  }
}

const PointwiseRule* find_pointwise_rule(const Operator& op) {
  const auto found = rules().find(&op);
  return found == rules().end() ? nullptr : &found->second;
}

}  // namespace modelrun
