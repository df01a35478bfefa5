#include "core/dispatch/dispatch.h"

#include <modelrun/containers.h>

#include <numeric>

#include "core/autograd/record.h"
#include "core/base/check.h"
#include "core/dispatch/conjugate_views.h"
#include "core/dispatch/context.h"
#include "core/dispatch/operand_devices.h"
#include "core/tensor/device_memory.h"
#include "core/value/frozen.h"

namespace modelrun {
namespace {

Value moved_to(const Value& value, Device device) {
  if (value.is_tensor()) return value.to_tensor().to(device);
  if (!value.is_list()) return value;
  ValueList items;
  for (const Value& item : value.items()) items.push_back(item.is_tensor() ? item.to_tensor().to(device) : item);
  return Value::list(std::move(items));
}

void run_through_host(const Operator& op, Call call, Device device) {
  count_event(&Counters::host_fallbacks);
  ValueList arguments;
  for (size_t index = 0; index < call.argument_count(); ++index) arguments.push_back(moved_to(call[index], Device()));
  Context on_host = current_context();
  on_host.device = Device();
  Value returned;
  {
    const ContextScope scope(on_host);
    returned = op(arguments);
  }
  note_kernel(kThroughTheCpu);
  const std::span<const Value> results =
      call.result_count() > 1 ? returned.items() : std::span(&returned, call.result_count());
  for (size_t index = 0; index < results.size(); ++index) call.result(index) = moved_to(results[index], device);
  for (size_t index = 0; index < arguments.size(); ++index) {
    if (!arguments[index].is_tensor() || ((op.written_arguments() >> std::min<size_t>(index, 63)) & 1U) == 0) continue;
    call[index].to_tensor().copy_(arguments[index].to_tensor());
    for (size_t result = 0; result < results.size(); ++result) {
      if (results[result].identity() == arguments[index].identity()) call.result(result) = call[index];
    }
  }
}

}  // namespace

constinit std::atomic<int64_t> special_tensor_count{0};

void for_each_tensor(const Value& argument, FunctionRef<void(const Tensor&)> visit) {
  if (argument.is_tensor()) return visit(argument.to_tensor());
  if (!argument.is_list()) return;
  for (const Value& item : argument.items()) {
    if (item.is_tensor()) visit(item.to_tensor());
  }
}

void call_on(ValueList& registers, size_t argument_count, FunctionRef<void(Call)> kernel, const Site* site) {
  CachedVector<uint32_t> indices(registers.size());
  std::iota(indices.begin(), indices.end(), 0U);
  const Operands operands{.arguments = indices.data(),
                          .results = indices.data() + argument_count,
                          .argument_count = static_cast<uint32_t>(argument_count),
                          .result_count = static_cast<uint32_t>(registers.size() - argument_count),
                          .site = site};
  kernel(Call(registers.data(), operands));
}

void begin_writes(const Operator& op, Call call) {
  // It changes the handle and not the elements, so tensors that were saved for a backward pass are still good.
  if (op.written_arguments() == 1 && op.schema().name == std::string_view("aten::requires_grad_")) return;
  for (uint64_t rest = op.written_arguments(); rest != 0; rest &= rest - 1) {
    const auto index = static_cast<size_t>(std::countr_zero(rest));
    const Value& target = call[index];
    if (target.is_tensor()) target.to_tensor().storage()->begin_write();
    if (target.is_list() || target.is_dict()) FrozenSet::check_writable(target);
  }
}

void Operator::run(Call call) const {
  if (needs_dispatch() && autograd::run_recorded(*this, call)) return;
  run_kernel(call);
}

void Operator::run_kernel(Call call) const {
  const bool is_plain = !needs_dispatch();
  if (!is_plain) refresh_conjugate_views(call);
  begin_writes(*this, call);
  if (is_plain) return kernel()(call);
  const Device device = operand_device(*this, call);
  const Kernel& own = kernel(device.type());
  if (device.is_cpu() || (any_device_ && !own)) {
    kernel()(call);
  } else if (own) {
    device_memory(device).run_on_stream(device, [&] { own(call); });
  } else {
    run_through_host(*this, call, device);
  }
  write_back_conjugate_views(*this, call);
}

Value Operator::operator()(std::span<const Value> arguments) const {
  const std::vector<Argument>& declared = schema_.arguments;
  MODELRUN_CHECK(arguments.size() <= declared.size() || schema_.variadic_arguments,
                 "Expected at most {} argument(s) for operator '{}', but received {} argument(s). Declaration: {}",
                 declared.size(), schema_.name, arguments.size(), schema_.str());
  MODELRUN_CHECK(!schema_.variadic_returns, "{} can be called only from a program, which says how many results it has",
                 schema_.name);
  const size_t argument_count = std::max(arguments.size(), declared.size());
  const size_t result_count = schema_.returns.size();
  ValueList registers;
  registers.reserve(argument_count + result_count);
  registers.assign(arguments.begin(), arguments.end());
  for (size_t index = arguments.size(); index < declared.size(); ++index) {
    MODELRUN_CHECK(declared[index].default_value, "{}() is missing value for argument '{}'. Declaration: {}",
                   schema_.name, declared[index].name, schema_.str());
    registers.push_back(*declared[index].default_value);
  }
  registers.resize(argument_count + result_count);
  call_on(registers, argument_count, [this](Call call) { run(call); });
  if (result_count == 0) return {};
  if (result_count == 1) return std::move(registers.back());
  return Value::tuple(ValueList(registers.begin() + argument_count, registers.end()));
}

void Operator::call(Stack& stack) const {
  const size_t count = schema_.variadic_arguments ? stack.size() : std::min(stack.size(), schema_.arguments.size());
  Value returned = (*this)(std::span(stack).last(count));
  stack.resize(stack.size() - count);
  if (schema_.returns.size() == 1) {
    stack.push_back(std::move(returned));
  } else if (schema_.returns.size() > 1) {
    stack.insert(stack.end(), returned.items().begin(), returned.items().end());
  }
}

bool Call::can_overwrite(size_t index) const {
  if (index >= 64 || ((operands_->last_uses >> index) & 1U) == 0 || !(*this)[index].is_tensor()) return false;
  const detail::TensorState& tensor = (*this)[index].to_tensor().state();
  const Storage& storage = *tensor.storage;
  return tensor.is_unique() && storage.is_unique() && !storage.is_borrowed() && !storage.refuses_writes() &&
         !storage.origin() && !tensor.autograd;
}

}  // namespace modelrun
