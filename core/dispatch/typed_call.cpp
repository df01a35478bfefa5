#include <modelrun/containers.h>
#include <modelrun/typed/parameters.h>

#include "core/dispatch/builtin.h"

namespace modelrun::detail {

const Operator& LazyOperator::get() {
  const Operator* op = found_.load(std::memory_order_acquire);
  if (op == nullptr) found_.store(op = &get_operator(full_name_), std::memory_order_release);
  return *op;
}

TypedCall::TypedCall(LazyOperator& op) : op_(op.get()) { values_.reserve(op_.schema().arguments.size()); }

TypedCall::~TypedCall() = default;

void TypedCall::push(std::nullopt_t none) { values_.emplace_back(none); }
void TypedCall::push(bool value) { values_.emplace_back(value); }
void TypedCall::push(int64_t value) { values_.emplace_back(value); }
void TypedCall::push(double value) { values_.emplace_back(value); }
void TypedCall::push(const Scalar& value) { values_.emplace_back(value); }
void TypedCall::push(DType value) { values_.emplace_back(value); }
void TypedCall::push(Device value) { values_.emplace_back(value); }
void TypedCall::push(std::string_view value) { values_.emplace_back(value); }
void TypedCall::push(const Shape& value) { values_.emplace_back(value); }
void TypedCall::push(const std::vector<double>& value) { values_.emplace_back(value); }
void TypedCall::push(const Tensor& value) { values_.emplace_back(value); }
void TypedCall::push(Tensors value) { values_.push_back(Value::list({value.data(), value.data() + value.size()})); }
void TypedCall::push(GeneratorRef value) { values_.push_back(value.value != nullptr ? *value.value : Value()); }

void TypedCall::run() {
  const Value returned = op_(values_);
  const std::span<const Value> results = op_.schema().returns.size() > 1 ? returned.items() : std::span(&returned, 1);
  values_.assign(results.begin(), results.end());
}

void TypedCall::take(bool& result) { result = values_[taken_++].to_bool(); }
void TypedCall::take(int64_t& result) { result = values_[taken_++].to_int(); }
void TypedCall::take(double& result) { result = values_[taken_++].to_double(); }
void TypedCall::take(Scalar& result) { result = values_[taken_++].to_scalar(); }
void TypedCall::take(DType& result) { result = values_[taken_++].to_dtype(); }

void TypedCall::take(Tensor& result) {
  if (const Value& value = values_[taken_++]; !value.is_none()) result = value.to_tensor();
}

void TypedCall::take(std::vector<Tensor>& result) { result = Boxing<std::vector<Tensor>>::unbox(values_[taken_++]); }

std::string tensor_text(const Tensor& tensor) { return invoke<"aten::str">(tensor).to_string(); }

}  // namespace modelrun::detail
