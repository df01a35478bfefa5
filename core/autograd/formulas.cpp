#include "core/autograd/formulas.h"

#include <map>

#include "core/base/check.h"

namespace modelrun::autograd {
namespace {

constinit const FormulaFamily* first_family = nullptr;

/// Written only under the once-flag in find_rule().
std::map<std::string, Rule>& rules() {
  static auto* const table = new std::map<std::string, Rule>;
  return *table;
}

void add_rule(std::initializer_list<std::string_view> names, const Rule& rule) {
  for (const std::string_view name : names) {
    const std::string qualified = fmt::format("{}{}", name.find("::") == std::string_view::npos ? "aten::" : "", name);
    MODELRUN_CHECK(rules().emplace(qualified, rule).second, "{} has two gradients", qualified);
  }
}

}  // namespace

FormulaFamily::FormulaFamily(void (*function)()) noexcept
    : define_formulas(function), next(std::exchange(first_family, this)) {}

void define(std::initializer_list<std::string_view> names, const Formula& formula) {
  add_rule(names, {.formula = formula});
}

void define(std::initializer_list<std::string_view> names, Rule::Kind kind) { add_rule(names, {.kind = kind}); }

const Rule* find_rule(const Operator& op) {
  static std::once_flag once;
  std::call_once(once, [] {
    for (const FormulaFamily* family = first_family; family != nullptr; family = family->next)
      family->define_formulas();
  });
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

}  // namespace modelrun::autograd
