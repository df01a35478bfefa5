#include "runtime/module/stored_values.h"

#include <unordered_set>

#include "core/base/check.h"
#include "core/tensor/zero_storage.h"
#include "runtime/module/program.h"

namespace modelrun {
namespace {

constexpr int kMaxCopyDepth = 512;
/// A path is spelled out again for everything below it, which would otherwise make a small package list gigabytes.
constexpr size_t kMaxModulePathLength = 1024;

}  // namespace

const RefCounted* memory_identity(const Value& value) {
  if (value.is_tensor()) return value.to_tensor().storage().get();
  return value.is_string() || value.is_complex() ? nullptr : value.identity();
}

void for_each_part(const Value& value, FunctionRef<void(const Value&)> visit) {
  if (value.is_list() || value.is_tuple()) {
    for (const Value& item : value.items()) visit(item);
  } else if (value.is_dict()) {
    for (const auto& [key, item] : value.to_dict().entries()) {
      visit(key);
      visit(item);
    }
  } else if (value.is_object()) {
    for (const Value& slot : value.to_object().slots) visit(slot);
  }
}

void for_each_reachable(const Value& value, FunctionRef<void(const Value&)> visit) {
  std::unordered_set<const RefCounted*> seen{value.identity()};
  std::vector<Value> pending{value};
  while (!pending.empty()) {
    const Value next = std::move(pending.back());
    pending.pop_back();
    visit(next);
    for_each_part(next, [&](const Value& part) {
      if (part.identity() == nullptr || seen.insert(part.identity()).second) pending.push_back(part);
    });
  }
}

bool is_module(const Value& value) { return value.is_object() && value.to_object().type->kind == Class::Kind::Module; }

bool is_child_slot(const Program& program, const Object& module, size_t slot) {
  return !program.is_assigned(*module.type, module.type->attributes[slot].name) && is_module(module.slots[slot]);
}

std::vector<NamedModule> named_modules(const Program& program, Object& root) {
  std::vector<NamedModule> modules;
  std::unordered_set<const Object*> seen;
  std::vector<NamedModule> pending{{"", Ref<Object>::share(root)}};
  while (!pending.empty()) {
    NamedModule next = std::move(pending.back());
    pending.pop_back();
    if (!seen.insert(next.object.get()).second) continue;
    MODELRUN_CHECK(next.path.size() <= kMaxModulePathLength, "a submodule's path is longer than {} bytes",
                   kMaxModulePathLength);
    for (size_t slot = next.object->slots.size(); slot-- > 0;) {
      const Value& child = next.object->slots[slot];
      if (!is_child_slot(program, *next.object, slot)) continue;
      pending.push_back(
          {join_path(next.path, next.object->type->attributes[slot].name), Ref<Object>::share(child.to_object())});
    }
    modules.push_back(std::move(next));
  }
  return modules;
}

std::string join_path(std::string_view parent, std::string_view name) {
  return fmt::format("{}{}{}", parent, parent.empty() || name.empty() ? "" : ".", name);
}

Value ValueCopier::copy_at_depth(const Value& value, int depth) {
  if (memory_identity(value) == nullptr) return value;
  MODELRUN_CHECK(depth < kMaxCopyDepth, "a value is nested more than {} deep", kMaxCopyDepth);
  if (const auto found = copies_.find(value.identity()); found != copies_.end()) return found->second;
  // Mutable containers are recorded before they are filled, since they may contain themselves.
  const auto record = [&](Value copy) { return copies_[value.identity()] = std::move(copy); };
  const auto copy_all = [&](std::span<const Value> items) {
    ValueList result;
    result.reserve(items.size());
    for (const Value& item : items) result.push_back(copy_at_depth(item, depth + 1));
    return result;
  };
  if (std::optional<Value> substituted = substitute_(value)) return record(std::move(*substituted));
  if (value.is_tuple()) return record(make_ref<Tuple>(copy_all(value.items()), value.to_tuple().type));
  Value result = value;
  if (value.is_list()) {
    result = record(Value::list());
    result.to_list().items = copy_all(value.items());
  } else if (value.is_dict()) {
    result = record(Value::dict());
    for (const auto& [key, item] : value.to_dict().entries()) {
      result.to_dict().set(copy_at_depth(key, depth + 1), copy_at_depth(item, depth + 1));
    }
  } else if (value.is_object()) {
    result = record(make_ref<Object>(value.to_object().type));
    result.to_object().slots = copy_all(value.to_object().slots);
  }
  return result;
}

Value copy_containers(const Value& value) {
  if (!value.is_list() && !value.is_tuple() && !value.is_dict()) return value;
  return ValueCopier([](const Value& part) { return part.is_object() ? std::optional(part) : std::nullopt; })
      .copy(value);
}

Tensor StorageCopier::copy(const Tensor& tensor, DType dtype, Device device) {
  Ref<Storage>& storage = copies_[{tensor.storage().get(), tensor.dtype(), dtype}];
  if (!storage && dtype == tensor.dtype() && device.is_cpu() && tensor.device().is_cpu()) {
    storage = sparse_copy(*tensor.storage());
  } else if (!storage) {
    const int64_t count = static_cast<int64_t>(tensor.storage()->size()) / tensor.element_size();
    storage = empty({count}, dtype, device).copy_(tensor.as_strided({count}, {1}, 0)).storage();
  }
  return {storage, dtype, tensor.sizes(), tensor.strides(), tensor.storage_offset()};
}

}  // namespace modelrun
