#include "core/dispatch/operand_devices.h"

#include "core/base/check.h"
#include "core/dispatch/dispatch.h"

namespace modelrun {
namespace {

bool is_declared_tensor(const Type& type) {
  const bool is_wrapper = type.kind() == TypeKind::Optional || type.kind() == TypeKind::List;
  return is_wrapper ? is_declared_tensor(type.elements()[0]) : type.kind() == TypeKind::Tensor;
}

/// Whether its operands may be on two devices.
bool spans_devices(const Operator& op) {
  return op.runs_on_any_device() && (!op.is_built_in() || op.has(Trait::SpansDevices));
}

}  // namespace

Device operand_device(const Operator& op, Call call) {
  const std::vector<Argument>& declared = op.schema().arguments;
  std::optional<Device> found;
  for (size_t index = 0; index < call.argument_count(); ++index) {
    // Containers and print() take tensors as they take any value.
    if (op.runs_on_any_device() && (index >= declared.size() || !is_declared_tensor(declared[index].type))) continue;
    for_each_tensor(call[index], [&](const Tensor& tensor) {
      if (tensor.dim() == 0 && tensor.device().is_cpu()) return;
      if (!found) found = tensor.device();
      MODELRUN_CHECK(*found == tensor.device() || spans_devices(op),
                     "Expected all tensors to be on the same device, but found at least two devices, {} and {}", *found,
                     tensor.device());
    });
  }
  return found.value_or(Device());
}

}  // namespace modelrun
