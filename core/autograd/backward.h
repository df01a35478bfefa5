#pragma once

#include <modelrun/operator.h>

#include "core/autograd/graph.h"

namespace modelrun::autograd {

/// An argument or a result, kept for the backward pass without its history.
class SavedValue {
 public:
  /// Unless `keeps_elements`, only the form of its floating-point tensors is kept. Indices and masks always are.
  SavedValue(const Value& value, bool keeps_elements);

  /// Throws if a tensor in it has been overwritten or released since.
  const Value& get() const;
  /// One for each tensor in it.
  const std::vector<OutputForm>& forms() const { return forms_; }
  /// Shaped like the value, with `tensors` in place of its tensors, in order.
  Value with_tensors(std::span<const Tensor> tensors) const;
  bool is_tensor() const { return is_tensor_; }
  void release();
  /// Takes what has been written to its tensors so far for the saved contents.
  void accept_writes();
  /// A copy whose tensors send their gradients to `edges`, one for each, so that a formula can be differentiated.
  SavedValue with_edges(std::span<const Edge> edges) const;

 private:
  Value value_;
  std::vector<OutputForm> forms_;
  std::vector<uint64_t> versions_;
  /// For a list, whether each item is a tensor.
  std::vector<bool> tensor_items_;
  bool is_tensor_;
  bool is_released_ = false;
};

/// What a gradient formula works with. Arguments go by their place in the schema.
class Backward {
 public:
  Backward(const Operator& op, const std::vector<SavedValue>& arguments, const std::vector<SavedValue>& results,
           std::vector<Tensor> gradients, const std::vector<bool>& wanted);

  const Operator& op() const { return op_; }
  size_t argument_count() const { return arguments_.size(); }
  size_t result_count() const { return results_.size(); }
  const SavedValue& saved_argument(size_t index) const { return arguments_[index]; }
  const SavedValue& saved_result(size_t index) const { return results_[index]; }

  const Value& operator[](size_t index) const { return arguments_[index].get(); }
  /// Null if the schema has no argument of that name.
  const Value* find(std::string_view name) const;
  const Tensor& tensor(size_t index) const { return (*this)[index].to_tensor(); }
  /// These still work after the argument has been overwritten.
  const Shape& sizes(size_t index) const { return arguments_[index].forms().at(0).sizes; }
  const OutputForm& form(size_t index) const { return arguments_[index].forms().at(0); }
  const Tensor& result(size_t index = 0) const { return results_[index].get().to_tensor(); }

  /// The gradient of the n-th tensor among the results. Zeros if none arrived.
  const Tensor& grad(size_t n = 0);
  /// The gradient of the only result, which may then be the last reference to it.
  Tensor take_grad() { return std::move(gradients_[0]); }
  bool has_grad(size_t n) const { return gradients_[n].defined(); }
  size_t grad_count() const { return gradients_.size(); }

  /// Whether the gradient of the argument, or of any tensor in it, is needed.
  bool wants(size_t index) const;
  /// Sets the gradient of the argument, or of its n-th tensor. It may still be broadcast.
  void set(size_t index, Tensor gradient, size_t n = 0);
  /// set(index, formula()), if it is wanted.
  template <class Formula>
  void give(size_t index, const Formula& formula) {
    if (wants(index)) set(index, formula());
  }

  /// Conjugates the gradients that have arrived, or those that have been set.
  void conjugate_incoming();
  void conjugate_outgoing();

  /// One for each tensor among the arguments. Throws if the formula passed over one that is wanted.
  std::vector<Tensor> take_gradients();

 private:
  const Operator& op_;
  const std::vector<SavedValue>& arguments_;
  const std::vector<SavedValue>& results_;
  std::vector<Tensor> gradients_;
  const std::vector<bool>& wanted_;
  /// Where each argument's tensors start, among those of all the arguments, and then where they end.
  std::vector<size_t> starts_;
  std::vector<Tensor> given_;
  std::vector<bool> is_given_;
};

}  // namespace modelrun::autograd
