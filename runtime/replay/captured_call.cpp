#include "runtime/replay/captured_call.h"

#include <unordered_set>

#include "core/tensor/layout.h"
#include "runtime/module/stored_values.h"
#include "runtime/vm/interpreter.h"

namespace modelrun {
namespace {

/// In an order that depends only on the call's signature.
void collect_tensors(const Value& value, TensorList& tensors) {
  if (value.is_tensor()) tensors.push_back(value.to_tensor());
  for_each_part(value, [&](const Value& part) { collect_tensors(part, tensors); });
}

TensorList tensor_arguments(std::span<const Value> arguments) {
  TensorList tensors;
  for (const Value& argument : arguments.subspan(1)) collect_tensors(argument, tensors);
  return tensors;
}

/// All the memory from a tensor's first element to its last, which can be written even if elements repeat.
Tensor extent_of(const Tensor& tensor) {
  return tensor.detach().as_strided({storage_extent(tensor.sizes(), tensor.strides())}, {1});
}

Value with_tensors_replaced(const Value& value, FunctionRef<Tensor(const Tensor&)> replacement_for) {
  return ValueCopier([&](const Value& part) -> std::optional<Value> {
           return part.is_tensor() ? std::optional<Value>(replacement_for(part.to_tensor())) : std::nullopt;
         })
      .copy(value);
}

}  // namespace

std::unique_ptr<CapturedCall> CapturedCall::capture(Device device, const Code& code, std::span<const Value> arguments) {
  auto call = std::make_unique<CapturedCall>();
  ValueList own_arguments{arguments[0]};
  for (const Value& argument : arguments.subspan(1)) {
    own_arguments.push_back(with_tensors_replaced(argument, [](const Tensor& tensor) {
      return empty_strided(tensor.sizes(), tensor.strides(), tensor.dtype(), tensor.device());
    }));
  }
  call->inputs_ = tensor_arguments(own_arguments);
  call->recording_ =
      backend_for(device).streams()->capture(device, [&] { call->result_ = interpret(code, own_arguments); });
  if (!call->recording_) return nullptr;

  std::unordered_set<const RefCounted*> given;
  call->bytes_ = call->recording_->bytes();
  for (const Tensor& input : call->inputs_) {
    given.insert(input.storage().get());
    call->bytes_ += input.storage()->size();
  }
  bool can_be_copied = true;
  for_each_reachable(call->result_, [&](const Value& part) {
    can_be_copied = can_be_copied && !part.is_object() && !part.is_function() && !part.is_opaque() &&
                    !given.contains(memory_identity(part));
    if (part.is_tensor()) call->bytes_ += part.to_tensor().storage()->size();
  });
  return can_be_copied ? std::move(call) : nullptr;
}

Value CapturedCall::replay(std::span<const Value> arguments) const {
  const TensorList given = tensor_arguments(arguments);
  for (size_t index = 0; index < given.size(); ++index) extent_of(inputs_[index]).copy_(extent_of(given[index]));
  recording_->replay();
  StorageCopier storages;
  return with_tensors_replaced(
      result_, [&](const Tensor& tensor) { return storages.copy(tensor, tensor.dtype(), tensor.device()); });
}

}  // namespace modelrun
