#include "runtime/module/ties.h"

#include <modelrun/grad_mode.h>

#include <algorithm>
#include <unordered_set>

#include "core/base/check.h"
#include "core/tensor/layout.h"
#include "runtime/module/stored_values.h"

namespace modelrun {
namespace {

constexpr size_t kMaxPathLength = 16;

using TensorVisitor = FunctionRef<void(const Tensor&, const std::vector<size_t>&)>;

void for_each_tensor_below(const Value& value, std::vector<size_t>& path, std::unordered_set<const RefCounted*>& seen,
                           TensorVisitor visit) {
  if (value.is_tensor()) return visit(value.to_tensor(), path);
  if (memory_identity(value) == nullptr || is_module(value) || path.size() == kMaxPathLength ||
      !seen.insert(value.identity()).second)
    return;
  path.push_back(0);
  for_each_part(value, [&](const Value& part) {
    for_each_tensor_below(part, path, seen, visit);
    ++path.back();
  });
  path.pop_back();
}

/// A value like `value`, in which `replace` has had its way with the tensor at `path`, if there still is one.
Value replace_at(const Value& value, std::span<const size_t> path, FunctionRef<Tensor(const Tensor&)> replace) {
  if (path.empty()) return value.is_tensor() ? replace(value.to_tensor()) : value;
  ValueList parts;
  for_each_part(value, [&](const Value& part) { parts.push_back(part); });
  if (path[0] >= parts.size()) return value;
  parts[path[0]] = replace_at(parts[path[0]], path.subspan(1), replace);
  if (value.is_list()) return Value::list(std::move(parts));
  if (value.is_tuple()) return make_ref<Tuple>(std::move(parts), value.to_tuple().type);
  if (value.is_object()) {
    Ref<Object> object = make_ref<Object>(value.to_object().type);
    object->slots = std::move(parts);
    return object;
  }
  Value dict = Value::dict();
  for (size_t index = 0; index < parts.size(); index += 2) dict.to_dict().set(parts[index], parts[index + 1]);
  return dict;
}

}  // namespace

bool Ties::Member::has_layout_of(const Member& other) const {
  return begin == other.begin && dtype == other.dtype && sizes == other.sizes && strides == other.strides;
}

Ties::Ties(const std::vector<Place>& places) {
  std::unordered_map<const Storage*, std::vector<Member>> by_storage;
  for (size_t place = 0; place < places.size(); ++place) {
    // What a method assigns goes its own way, as in Python.
    if (places[place].is_assigned) continue;
    std::vector<size_t> path;
    std::unordered_set<const RefCounted*> seen;
    for_each_tensor_below(*places[place].value, path, seen, [&](const Tensor& tensor, const std::vector<size_t>& at) {
      if (tensor.numel() == 0) return;
      const int64_t begin = tensor.storage_offset() * tensor.element_size();
      const int64_t bytes = storage_extent(tensor.sizes(), tensor.strides()) * tensor.element_size();
      by_storage[tensor.storage().get()].push_back(
          {place, at, tensor.dtype(), tensor.sizes(), tensor.strides(), begin, begin + bytes});
    });
  }
  // NOLINTNEXTLINE(bugprone-nondeterministic-pointer-iteration-order): the order of the groups means nothing.
  for (auto& [storage, members] : by_storage) {
    if (members.size() == 1) continue;
    for (size_t index = 0; index < members.size(); ++index) {
      if (members[index].path.empty()) by_place_.try_emplace(members[index].place, groups_.size(), index);
    }
    groups_.push_back(std::move(members));
  }
}

std::vector<Assignment> Ties::assignments(const std::vector<Place>& places, size_t place, const Value& value) const {
  const auto found = by_place_.find(place);
  if (found == by_place_.end() || !places[place].value->is_tensor()) return {{place, value}};
  const std::vector<Member>& group = groups_[found->second.first];
  const Member& self = group[found->second.second];
  const Tensor& old = places[place].value->to_tensor();
  const auto overlaps = [&](const Member& other) {
    return &other != &self && other.begin < self.end && self.begin < other.end;
  };
  const auto twin = std::ranges::find_if(group, overlaps);
  if (twin == group.end()) return {{place, value}};
  MODELRUN_CHECK(value.is_tensor(), "cannot set '{}' to {}: it is tied to '{}'", places[place].name, value.repr(),
                 places[twin->place].name);

  // Another view of the same memory, such as a transpose, can follow only a write into a copy of that memory.
  const auto view =
      std::ranges::find_if(group, [&](const Member& other) { return overlaps(other) && !other.has_layout_of(self); });
  Ref<Storage> storage;
  if (view != group.end()) {
    const Tensor& given = value.to_tensor();
    MODELRUN_CHECK(given.sizes() == old.sizes() && given.dtype() == old.dtype(),
                   "cannot set '{}' to {}{}: it shares its memory with '{}', so it must stay {}{}", places[place].name,
                   given.dtype(), given.sizes(), places[view->place].name, old.dtype(), old.sizes());
    const NoGradGuard no_grad;
    storage = StorageCopier().copy(old, old.dtype(), old.device()).copy_(given).storage();
  }
  const auto replace = [&](const Tensor& tensor) {
    if (tensor.storage() != old.storage()) return tensor;
    if (!storage) return value.to_tensor();
    return Tensor(storage, tensor.dtype(), tensor.sizes(), tensor.strides(), tensor.storage_offset());
  };
  // Tensors that were one handle stay one, so that parameters() lists them once.
  std::unordered_map<const detail::TensorState*, Tensor> replacements;
  const auto replace_once = [&](const Tensor& tensor) {
    return replacements.try_emplace(&tensor.state(), replace(tensor)).first->second;
  };
  std::vector<Assignment> result;
  for (const Member& member : group) {
    if (!storage && !member.has_layout_of(self)) continue;
    if (result.empty() || result.back().place != member.place)
      result.push_back({member.place, *places[member.place].value});
    result.back().value = replace_at(result.back().value, member.path, replace_once);
  }
  return result;
}

}  // namespace modelrun
