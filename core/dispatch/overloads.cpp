#include <fmt/ranges.h>
#include <modelrun/containers.h>
#include <modelrun/overloads.h>

#include <algorithm>

#include "core/base/check.h"

namespace modelrun {
namespace {

using Keywords = std::span<const std::pair<std::string, Value>>;

// What it costs to pass a value where a type is declared.
constexpr int kExact = 0;
constexpr int kConverted = 1;
constexpr int kNumberForTensor = 64;
constexpr int kKeywordByPosition = 1 << 12;
constexpr int kImpossible = 1 << 20;

int passing_cost(const Value& value, const Type& type) {
  if (type.accepts(value) || type.kind() == TypeKind::Variable) return kExact;
  switch (type.kind()) {
    case TypeKind::Bool:
    case TypeKind::Int:
      return value.is_bool() ? kConverted : kImpossible;
    case TypeKind::Float:
      return value.is_int() || value.is_bool() ? kConverted : kImpossible;
    case TypeKind::Complex:
      return value.is_scalar() ? 2 * kConverted : kImpossible;
    case TypeKind::Tensor:
      return value.is_scalar() ? kNumberForTensor : kImpossible;
    case TypeKind::Device:
      return value.is_string() ? kConverted : kImpossible;
    case TypeKind::Dict:
      return value.is_dict() ? kConverted : kImpossible;
    case TypeKind::Optional:
      return passing_cost(value, type.elements()[0]);
    case TypeKind::List: {
      if (!value.is_list() && !value.is_tuple()) return kImpossible;
      int cost = kConverted;
      for (const Value& item : value.items()) cost = std::max(cost, passing_cost(item, type.elements()[0]));
      return cost;
    }
    default:
      return kImpossible;
  }
}

int call_cost(const Schema& schema, std::span<const Value> arguments, Keywords keywords) {
  if (arguments.size() > schema.arguments.size() && !schema.variadic_arguments) return kImpossible;
  int cost = kExact;
  size_t used_keywords = 0;
  for (size_t index = 0; index < schema.arguments.size(); ++index) {
    const Argument& declared = schema.arguments[index];
    const auto keyword = std::ranges::find(keywords, declared.name, &Keywords::value_type::first);
    if (index >= arguments.size() && keyword == keywords.end()) {
      if (!declared.default_value) return kImpossible;
      continue;
    }
    const bool is_positional = index < arguments.size();
    const Value& value = is_positional ? arguments[index] : keyword->second;
    cost += declared.list_size && value.is_int() ? kConverted : passing_cost(value, declared.type);
    if (is_positional && declared.keyword_only) cost += kKeywordByPosition;
    if (!is_positional) ++used_keywords;
  }
  return used_keywords == keywords.size() ? cost : kImpossible;
}

}  // namespace

const Operator* unambiguous_operator(std::string_view name) {
  if (name.find('.') != std::string_view::npos) return &get_operator(name);
  const std::vector<const Operator*> overloads = find_overloads(name);
  if (overloads.empty()) return &get_operator(name);
  return overloads.size() == 1 ? overloads[0] : nullptr;
}

const Operator& choose_overload(std::string_view name, std::span<const Value> arguments, Keywords keywords) {
  const std::vector<const Operator*> overloads = find_overloads(name);
  const auto cost_of = [&](const Operator* op) { return call_cost(op->schema(), arguments, keywords); };
  // The bare name is also the full name of the unnamed overload, so that one comes first.
  const Operator* unnamed = find_operator(name);
  const int unnamed_cost = unnamed != nullptr ? cost_of(unnamed) : kImpossible;
  if (unnamed_cost < kNumberForTensor) return *unnamed;
  const auto best = std::ranges::min_element(overloads, {}, cost_of);
  const int best_cost = best != overloads.end() ? cost_of(*best) : kImpossible;
  if (unnamed_cost < kImpossible && unnamed_cost == best_cost) return *unnamed;
  // A dtype is an int, so sum(x, 1) might be meant either way.
  const bool is_ambiguous = unnamed_cost >= kKeywordByPosition && unnamed_cost < kImpossible;
  if (best_cost < kImpossible && !is_ambiguous) return **best;

  std::vector<std::string> given;
  for (const Value& value : arguments) given.push_back(Type::of(value).python_str());
  for (const auto& [keyword, value] : keywords) given.push_back(keyword + "=" + Type::of(value).python_str());
  std::vector<std::string> schemas;
  schemas.reserve(overloads.size());
  for (const Operator* op : overloads) schemas.push_back(op->schema().str());
  fail("{} overload of {} takes ({}){}. Its overloads are:\n  {}", is_ambiguous ? "more than one" : "no", name,
       fmt::to_string(fmt::join(given, ", ")), is_ambiguous ? "; name one, or write .default" : "",
       fmt::to_string(fmt::join(schemas, "\n  ")));
}

Value call_op(std::string_view full_name, std::initializer_list<Value> arguments) {
  const std::span<const Value> given(arguments.begin(), arguments.size());
  const Operator* only = unambiguous_operator(full_name);
  return (only != nullptr ? *only : choose_overload(full_name, given))(given);
}

}  // namespace modelrun
