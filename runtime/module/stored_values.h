#pragma once

#include <modelrun/containers.h>

#include <functional>
#include <map>
#include <unordered_map>

#include "core/base/function_ref.h"

/// Walking and copying the values that a module holds.
namespace modelrun {

class Program;

/// What changes when `value` is changed in place: a tensor's storage, or the container or object itself.
/// Null for numbers, strings and the like.
const RefCounted* memory_identity(const Value& value);

/// Visits the items, keys or attributes that `value` holds directly.
void for_each_part(const Value& value, FunctionRef<void(const Value&)> visit);

/// Visits `value` and everything that it reaches, each container once.
void for_each_reachable(const Value& value, FunctionRef<void(const Value&)> visit);

bool is_module(const Value& value);

struct NamedModule {
  /// Dotted, and empty for the top module.
  std::string path;
  Ref<Object> object;
};

/// Whether a slot holds a child of the module for good, rather than state that a method may assign.
bool is_child_slot(const Program& program, const Object& module, size_t slot);

/// The module and all its descendants, each once, parents first. Reads no state, so calls may be running.
std::vector<NamedModule> named_modules(const Program& program, Object& root);

/// "a.b" from "a" and "b", either of which may be empty.
std::string join_path(std::string_view parent, std::string_view name);

/// Deep copies in which values that were shared are still shared.
class ValueCopier {
 public:
  /// `substitute` sees each tensor, container and object once, and may return what stands for it. Otherwise
  /// containers and objects are copied, and anything else is kept.
  explicit ValueCopier(std::function<std::optional<Value>(const Value&)> substitute)
      : substitute_(std::move(substitute)) {}

  Value copy(const Value& value) { return copy_at_depth(value, 0); }

 private:
  Value copy_at_depth(const Value& value, int depth);

  std::function<std::optional<Value>(const Value&)> substitute_;
  std::unordered_map<const RefCounted*, Value> copies_;
};

/// A copy of the lists, tuples and dicts in `value`, around the same tensors and objects.
Value copy_containers(const Value& value);

/// Copies whole storages, each once, so that tensors that were views of one another still are.
class StorageCopier {
 public:
  Tensor copy(const Tensor& tensor, DType dtype, Device device);

 private:
  std::map<std::tuple<const Storage*, DType, DType>, Ref<Storage>> copies_;
};

}  // namespace modelrun
