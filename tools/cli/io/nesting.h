#pragma once

#include <modelrun/containers.h>

#include <functional>

/// Walking lists, tuples, dicts and the objects of script classes in one way.
namespace modelrun::cli {

/// Throws when a walk has gone deeper than anything but a cycle would take it.
void check_depth(size_t depth);

bool is_container(const Value& value);
/// Whether the keys of items_of() are names, and not positions.
bool has_named_items(const Value& container);
std::vector<std::pair<Value, Value>> items_of(const Value& container);
/// A string as it is, and anything else as Python would write it.
std::string name_of(const Value& value);

/// The same nesting, with each tensor replaced.
Value map_tensors(const Value& value, const std::function<Tensor(const Tensor&)>& replace);

/// A tensor, or a value that is shown as a whole, with a name such as "output", "output_1" or "hidden_states.0".
struct Leaf {
  std::string name;
  Value value;
};
std::vector<Leaf> leaves_of(const Value& result);

/// A number, or evenly nested lists of numbers, as a tensor of bool, int64, float64 or complex128.
std::optional<Tensor> tensor_from_numbers(const Value& value);

}  // namespace modelrun::cli
