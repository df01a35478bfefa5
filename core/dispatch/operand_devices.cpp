#include "core/dispatch/operand_devices.h"

#include <algorithm>

#include "core/base/check.h"
#include "core/dispatch/dispatch.h"

namespace modelrun {
namespace {

/// They copy between devices, read only the layout of an operand, or take indices or lengths from the host.
constexpr std::string_view kSpanningOperators[] = {"aten::to",
                                                   "aten::type_as",
                                                   "aten::copy",
                                                   "aten::copy_",
                                                   "aten::view_as",
                                                   "aten::reshape_as",
                                                   "aten::expand_as",
                                                   "aten::resize_as",
                                                   "aten::resize_as_",
                                                   "aten::is_same_size",
                                                   "aten::is_set_to",
                                                   "aten::index",
                                                   "aten::_unsafe_index",
                                                   "aten::index_put",
                                                   "aten::index_put_",
                                                   "aten::_index_put_impl",
                                                   "aten::_index_put_impl_",
                                                   "aten::_unsafe_index_put",
                                                   "aten::tensor_split",
                                                   "aten::_pack_sequence",
                                                   "aten::_pack_padded_sequence",
                                                   "aten::_pad_packed_sequence",
                                                   "aten::grad",
                                                   "aten::backward",
                                                   "aten::save_for_backward"};

bool is_declared_tensor(const Type& type) {
  const bool is_wrapper = type.kind() == TypeKind::Optional || type.kind() == TypeKind::List;
  return is_wrapper ? is_declared_tensor(type.elements()[0]) : type.kind() == TypeKind::Tensor;
}

/// Whether its operands may be on two devices.
bool spans_devices(const Operator& op) {
  if (!op.runs_on_any_device()) return false;
  const Schema& schema = op.schema();
  const bool takes_packed_sequence = schema.arguments.size() > 1 && schema.arguments[1].name == "batch_sizes";
  return !op.is_built_in() || takes_packed_sequence ||
         std::ranges::find(kSpanningOperators, schema.name) != std::end(kSpanningOperators);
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
