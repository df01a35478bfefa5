#include "runtime/replay/call_signature.h"

#include <algorithm>

#include "runtime/module/module_to.h"

namespace modelrun {
namespace {

/// Longer would take longer than a replay saves. It also ends the walk of a container that holds itself.
constexpr size_t kMaxSignatureLength = size_t{1} << 17U;
constexpr int kMaxValueDepth = 16;

/// These are observable only by failing, which they do for one signature always or never.
bool only_checks(std::string_view name) {
  return name == "modelrun::check" || name == "prim::RaiseException" || name.starts_with("aten::_assert_") ||
         name.starts_with("aten::sym_constrain_range");
}

/// These tell an argument from its copy.
bool sees_addresses(std::string_view name) {
  return name.starts_with("aten::as_strided") || name.ends_with("storage_offset");
}

bool writes_only_tensors(const Operator& op) {
  const std::vector<Argument>& arguments = op.schema().arguments;
  for (size_t index = 0; index < std::min<size_t>(arguments.size(), 64); ++index) {
    if (((op.written_arguments() >> index) & 1U) != 0 && arguments[index].type.kind() != TypeKind::Tensor) return false;
  }
  return true;
}

class SignatureWriter {
 public:
  explicit SignatureWriter(Device device) : device_(device) {}

  CallSignature take() { return {std::move(text_), std::move(storages_), state_count_}; }

  /// The state comes first.
  bool write(const Value& value, bool is_state, int depth = 0) {
    if (depth > kMaxValueDepth || text_.size() > kMaxSignatureLength) return false;
    append(value.kind());
    switch (value.kind()) {
      case Value::Kind::None:
        return true;
      case Value::Kind::Bool:
      case Value::Kind::Int:
        return append(value.to_int());
      case Value::Kind::Float:
      case Value::Kind::Complex:
        return append(value.to_complex());
      case Value::Kind::Device:
        return append(value.to_device().type()) && append(value.to_device().index());
      case Value::Kind::String:
        append(value.to_string().size());
        text_.append(value.to_string(), 0, kMaxSignatureLength + 1);
        return text_.size() <= kMaxSignatureLength;
      case Value::Kind::Tensor:
        return write_tensor(value.to_tensor(), is_state);
      case Value::Kind::Object:
        return append(value.to_object().type.get()) && write_parts(value, is_state, depth);
      case Value::Kind::List:
      case Value::Kind::Tuple:
      case Value::Kind::Dict:
        return write_parts(value, is_state, depth);
      default:
        return false;
    }
  }

 private:
  template <class T>
  bool append(const T& plain) {
    text_.append(reinterpret_cast<const char*>(&plain), sizeof(T));  // NOLINT(bugprone-sizeof-expression)
    return true;
  }

  bool write_parts(const Value& container, bool is_state, int depth) {
    constexpr uint8_t kEnd = 0xff;
    bool is_written = true;
    for_each_part(container, [&](const Value& part) { is_written = is_written && write(part, is_state, depth + 1); });
    return is_written && append(kEnd);
  }

  bool write_tensor(const Tensor& tensor, bool is_state) {
    const Ref<Storage>& storage = tensor.storage();
    if (tensor.device() != device_ || (!is_state && std::ranges::find(storages_, storage) != storages_.end()))
      return false;
    storages_.push_back(storage);
    if (is_state) ++state_count_;
    append(tensor.dtype());
    append(static_cast<uint8_t>(tensor.dim()));
    for (const Shape* numbers : {&tensor.sizes(), &tensor.strides()}) {
      for (const int64_t number : *numbers) append(number);
    }
    return !is_state || append(tensor.raw_data());
  }

  Device device_;
  std::string text_;
  CachedVector<Ref<Storage>> storages_;
  size_t state_count_ = 0;
};

}  // namespace

StateSlots state_slots(const Program& program, Object& root, List& constants, const StateAnalysis& analysis) {
  StateSlots slots;
  for (const Place& place : stored_places(program, root, constants)) {
    if (!place.value->is_tensor() || !analysis.is_read_only(*place.value)) slots.push_back(place.value);
  }
  return slots;
}

bool has_no_host_effects(const Code& code, MethodEffects effects) {
  const bool writes_only_its_own = !effects.uses_state && !effects.writes_arguments;
  return std::ranges::all_of(code.instructions, [&](const Instruction& instruction) {
    if (instruction.node == nullptr) return true;
    const std::string& name = instruction.node->kind;
    const Operator* op = instruction.op;
    if (op == nullptr) {
      return name == ir::kinds::kGetAttr || name == ir::kinds::kConstant || name == ir::kinds::kIf ||
             name == ir::kinds::kLoop;
    }
    return op->is_built_in() && (op->is_pure() || only_checks(name)) && !sees_addresses(name) &&
           (writes_only_its_own || writes_only_tensors(*op));
  });
}

std::optional<CallSignature> call_signature(std::span<const Value> arguments, const StateSlots& state, Device device) {
  SignatureWriter writer(device);
  const bool is_written =
      std::ranges::all_of(state, [&](const Value* slot) { return writer.write(*slot, true); }) &&
      std::ranges::all_of(arguments.subspan(1), [&](const Value& argument) { return writer.write(argument, false); });
  return is_written ? std::optional(writer.take()) : std::nullopt;
}

}  // namespace modelrun
