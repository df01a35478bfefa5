#include "core/autograd/backward.h"

#include <algorithm>

#include "core/base/check.h"
#include "core/dispatch/builtin.h"
#include "core/dispatch/dispatch.h"

namespace modelrun::autograd {

namespace {

void conjugate(std::vector<Tensor>& gradients) {
  for (Tensor& each : gradients) {
    if (each.defined() && is_complex(each.dtype())) each = op<"aten::conj_physical">(each);
  }
}

}  // namespace

SavedValue::SavedValue(const Value& value, bool keeps_elements) : is_tensor_(value.is_tensor()) {
  for_each_tensor(value, [&](const Tensor& tensor) {
    forms_.emplace_back(tensor);
    is_released_ = is_released_ || (!keeps_elements && is_differentiable(tensor.dtype()));
  });
  std::vector<Tensor> detached;
  for_each_tensor(value, [&](const Tensor& tensor) { detached.push_back(is_released_ ? Tensor() : tensor.detach()); });
  // A list is copied even when it holds no tensor, since the program may change it.
  value_ = value.is_list() ? Value::list(value.to_list().items) : value;
  if (value.is_list() && !forms_.empty()) {
    for (const Value& item : value.items()) tensor_items_.push_back(item.is_tensor());
  }
  value_ = with_tensors(detached);
  accept_writes();
}

void SavedValue::accept_writes() {
  versions_.clear();
  for_each_tensor(value_, [&](const Tensor& tensor) { versions_.push_back(tensor.storage()->version()); });
}

SavedValue SavedValue::with_edges(std::span<const Edge> edges) const {
  SavedValue copy = *this;
  std::vector<Tensor> tensors;
  bool is_intact = !is_released_;
  for_each_tensor(value_, [&](const Tensor& tensor) {
    is_intact = is_intact && tensor.storage()->version() == versions_[tensors.size()];
    tensors.push_back(with_edge(tensor, is_differentiable(tensor.dtype()) ? edges[tensors.size()] : Edge()));
  });
  // What is gone or overwritten stays so, for get() to report if the formula asks for it.
  if (!is_intact) return copy;
  copy.value_ = with_tensors(tensors);
  copy.accept_writes();
  return copy;
}

Value SavedValue::with_tensors(std::span<const Tensor> tensors) const {
  if (is_tensor_) return tensors[0];
  if (forms_.empty()) return value_;
  ValueList items = value_.to_list().items;
  for (size_t index = 0, next = 0; index < items.size(); ++index) {
    if (tensor_items_[index]) items[index] = tensors[next++];
  }
  return Value::list(std::move(items));
}

const Value& SavedValue::get() const {
  MODELRUN_CHECK(!is_released_,
                 "Trying to backward through the graph a second time, after its saved tensors have been freed. Specify "
                 "retain_graph=True the first time");
  size_t next = 0;
  for_each_tensor(value_, [&](const Tensor& tensor) {
    MODELRUN_CHECK(tensor.storage()->version() == versions_[next++],
                   "one of the variables needed for gradient computation has been modified by an inplace operation: {}",
                   Value(tensor).repr());
  });
  return value_;
}

void SavedValue::release() {
  if (forms_.empty()) return;
  value_ = with_tensors(std::vector<Tensor>(forms_.size()));
  is_released_ = true;
}

Backward::Backward(const Operator& op, const std::vector<SavedValue>& arguments, const std::vector<SavedValue>& results,
                   std::vector<Tensor> gradients, const std::vector<bool>& wanted)
    : op_(op),
      arguments_(arguments),
      results_(results),
      gradients_(std::move(gradients)),
      wanted_(wanted),
      starts_{0},
      given_(wanted.size()),
      is_given_(wanted.size()) {
  for (const SavedValue& argument : arguments) starts_.push_back(starts_.back() + argument.forms().size());
}

const Value* Backward::find(std::string_view name) const {
  const std::vector<Argument>& declared = op_.schema().arguments;
  const auto found = std::ranges::find(declared, name, &Argument::name);
  return found == declared.end() ? nullptr : &(*this)[found - declared.begin()];
}

const Tensor& Backward::grad(size_t n) {
  Tensor& gradient = gradients_.at(n);
  for (size_t index = 0; !gradient.defined(); n -= results_[index++].forms().size()) {
    const std::vector<OutputForm>& forms = results_[index].forms();
    if (n < forms.size()) gradient = zeros(forms[n].sizes, forms[n].dtype, forms[n].device);
  }
  return gradient;
}

bool Backward::wants(size_t index) const {
  return index < arguments_.size() &&
         std::any_of(wanted_.begin() + starts_[index], wanted_.begin() + starts_[index + 1], std::identity());
}

void Backward::set(size_t index, Tensor gradient, size_t n) {
  if (n >= arguments_[index].forms().size()) return;
  given_[starts_[index] + n] = std::move(gradient);
  is_given_[starts_[index] + n] = true;
}

void Backward::conjugate_incoming() { conjugate(gradients_); }

void Backward::conjugate_outgoing() { conjugate(given_); }

std::vector<Tensor> Backward::take_gradients() {
  for (size_t index = 0; index < arguments_.size(); ++index) {
    for (size_t place = starts_[index]; place < starts_[index + 1]; ++place) {
      MODELRUN_CHECK(is_given_[place] || !wanted_[place], "{} has no gradient for its argument '{}'",
                     op_.schema().full_name(), op_.schema().arguments[index].name);
    }
  }
  return std::move(given_);
}

}  // namespace modelrun::autograd
