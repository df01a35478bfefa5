#include "io/nesting.h"

#include <algorithm>

#include "display/text.h"

namespace modelrun::cli {
namespace {

Value map_tensors(const Value& value, const std::function<Tensor(const Tensor&)>& replace, size_t depth) {
  check_depth(depth);
  if (value.is_tensor()) return replace(value.to_tensor());
  if (!is_container(value)) return value;
  std::vector<std::pair<Value, Value>> entries = items_of(value);
  ValueList items;
  for (auto& [key, item] : entries) {
    item = map_tensors(item, replace, depth + 1);
    items.push_back(item);
  }
  if (value.is_list()) return Value::list(std::move(items));
  if (value.is_tuple()) return make_ref<Tuple>(std::move(items), value.to_tuple().type);
  return Value::dict(entries);
}

bool is_leaf(const Value& value) {
  if (!value.is_list()) return !is_container(value);
  return std::ranges::none_of(value.items(), [](const Value& item) { return item.is_tensor() || is_container(item); });
}

void collect_leaves(const Value& value, const std::string& name, size_t depth, std::vector<Leaf>& leaves) {
  constexpr size_t kMaxLeaves = 1'000'000;
  check_depth(depth);
  if (leaves.size() == kMaxLeaves) fail("the result has more than {} parts", format_count(kMaxLeaves));
  const auto items = is_leaf(value) ? std::vector<std::pair<Value, Value>>() : items_of(value);
  if (items.empty()) leaves.push_back({depth == 0 ? "output" : name, value});
  const std::string prefix = depth > 0 ? name + "." : has_named_items(value) ? "" : "output_";
  for (const auto& [key, item] : items) collect_leaves(item, prefix + name_of(key), depth + 1, leaves);
}

bool collect_numbers(const Value& value, const Shape& sizes, size_t dim, std::vector<Scalar>& numbers) {
  if (dim == sizes.size()) {
    if (value.is_scalar()) numbers.push_back(value.to_scalar());
    return value.is_scalar();
  }
  return value.is_list() && std::ssize(value.items()) == sizes[dim] &&
         std::ranges::all_of(value.items(),
                             [&](const Value& item) { return collect_numbers(item, sizes, dim + 1, numbers); });
}

}  // namespace

void check_depth(size_t depth) {
  constexpr size_t kMaxDepth = 1024;
  if (depth > kMaxDepth) fail("a value is nested more than {} deep", kMaxDepth);
}

bool is_container(const Value& value) {
  return value.is_list() || value.is_tuple() || value.is_dict() ||
         (value.is_object() && value.to_object().type->kind == Class::Kind::Script);
}

bool has_named_items(const Value& container) {
  return container.is_tuple() ? !container.to_tuple().type.fields().empty() : !container.is_list();
}

std::vector<std::pair<Value, Value>> items_of(const Value& container) {
  std::vector<std::pair<Value, Value>> items;
  if (container.is_dict()) {
    for (const Dict::Entry& entry : container.to_dict().entries()) items.push_back(entry);
  } else if (container.is_object()) {
    const Object& object = container.to_object();
    for (const Value& slot : object.slots) items.emplace_back(object.type->attributes[items.size()].name, slot);
  } else {
    const bool named = has_named_items(container);
    for (const Value& item : container.items()) {
      items.emplace_back(named ? Value(container.to_tuple().type.fields().at(items.size())) : Value(items.size()),
                         item);
    }
  }
  return items;
}

std::string name_of(const Value& value) { return value.is_string() ? value.to_string() : value.repr(); }

Value map_tensors(const Value& value, const std::function<Tensor(const Tensor&)>& replace) {
  return map_tensors(value, replace, 0);
}

std::vector<Leaf> leaves_of(const Value& result) {
  std::vector<Leaf> leaves;
  collect_leaves(result, "", 0, leaves);
  return leaves;
}

std::optional<Tensor> tensor_from_numbers(const Value& value) {
  Shape sizes;
  for (const Value* first = &value; first->is_list() && sizes.size() < kMaxRank; first = first->items().data()) {
    sizes.push_back(std::ssize(first->items()));
    if (sizes.back() == 0) break;
  }
  std::vector<Scalar> numbers;
  if (!collect_numbers(value, sizes, 0, numbers)) return std::nullopt;
  DType dtype = numbers.empty() ? DType::Float64 : DType::Bool;
  for (const Scalar& number : numbers) dtype = promote_types(dtype, number.dtype());
  Tensor result = empty(sizes, dtype);
  dispatch<bool, int64_t, double, std::complex<double>>(dtype, [&]<class T>() {
    std::ranges::transform(numbers, result.data<T>(), [](const Scalar& number) { return number.to<T>(); });
  });
  return result;
}

}  // namespace modelrun::cli
