#include "core/autograd/formulas.h"

#include <algorithm>
#include <map>
#include <unordered_map>

#include "core/base/check.h"

namespace modelrun::autograd {
namespace {

constinit const FormulaFamily* first_family = nullptr;

/// Written only while find_rule() makes its table.
std::map<std::string, Rule>& rules() {
  static auto* const table = new std::map<std::string, Rule>;
  return *table;
}

bool is_generic(const Type& type) {
  return type.kind() == TypeKind::Any || type.kind() == TypeKind::Variable || type.kind() == TypeKind::Function ||
         std::ranges::any_of(type.elements(), is_generic);
}

/// Containers and function values pass tensors along as they are, with their histories.
bool only_passes_values(const Operator& op) {
  const Schema& schema = op.schema();
  const auto is_tensor = [](const Argument& argument) { return argument.type.kind() == TypeKind::Tensor; };
  return std::ranges::none_of(schema.arguments, is_tensor) && std::ranges::none_of(schema.returns, is_tensor) &&
         (schema.variadic_arguments || std::ranges::any_of(schema.arguments, is_generic, &Argument::type));
}

/// Such as size() and item().
bool only_reads_tensors(const Operator& op) {
  const auto is_plain = [](const Argument& result) {
    const Type& type = result.type.kind() == TypeKind::List ? result.type.elements()[0] : result.type;
    return type.kind() >= TypeKind::None && type.kind() <= TypeKind::Device;
  };
  return op.written_arguments() == 0 && !op.schema().variadic_returns &&
         std::ranges::all_of(op.schema().returns, is_plain);
}

const Rule* rule_named_for(const Operator& op) {
  static const Rule transparent{.kind = Rule::Kind::Transparent};
  if (only_passes_values(op) || only_reads_tensors(op)) return &transparent;
  const Schema& schema = op.schema();
  const std::string functional = op.written_arguments() == 1 && schema.name.ends_with('_')
                                     ? schema.name.substr(0, schema.name.size() - 1)
                                     : schema.name;
  for (const std::string& key :
       {schema.name + "." + schema.overload, schema.name, functional + "." + schema.overload, functional}) {
    if (const auto found = rules().find(key); found != rules().end()) return &found->second;
  }
  return nullptr;
}

}  // namespace

FormulaFamily::FormulaFamily(void (*function)()) noexcept
    : define_formulas(function), next(std::exchange(first_family, this)) {}

void define(Names names, const Rule& rule) {
  for (const std::string_view name : names) {
    const std::string qualified = fmt::format("{}{}", name.find("::") == std::string_view::npos ? "aten::" : "", name);
    MODELRUN_CHECK(rules().emplace(qualified, rule).second, "{} has two gradients", qualified);
  }
}

const Rule* find_rule(const Operator& op) {
  static const auto* const by_operator = [] {
    for (const FormulaFamily* family = first_family; family != nullptr; family = family->next)
      family->define_formulas();
    auto* table = new std::unordered_map<const Operator*, const Rule*>;
    for (const Operator* each : all_operators()) {
      if (const Rule* rule = each->is_built_in() ? rule_named_for(*each) : nullptr) table->emplace(each, rule);
    }
    return table;
  }();
  const auto found = by_operator->find(&op);
  return found == by_operator->end() ? nullptr : found->second;
}

}  // namespace modelrun::autograd
