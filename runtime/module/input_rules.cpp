#include <fmt/ranges.h>

#include "core/base/check.h"
#include "runtime/module/arguments.h"

namespace modelrun {
namespace {

class RuleChecker {
 public:
  RuleChecker(const Function& method, const Context& context)
      : method_(method), context_(context), bindings_(method.symbols.size()) {}

  void check(const InputRule& rule, const Value& argument) {
    rule_ = &rule;
    const Value* item = &argument;
    for (const Value& step : rule.path) {
      item = follow(*item, step);
      if (item == nullptr) refuse("to be given, as it was for export", "it is missing");
    }
    switch (rule.kind) {
      case InputRule::Kind::Tensor:
        if (!item->is_tensor()) refuse("to be a Tensor", "found " + Type::of(*item).python_str());
        return check_tensor(item->to_tensor());
      case InputRule::Kind::Integer:
        if (!item->is_int()) refuse("to be an int", "found " + Type::of(*item).python_str());
        return check_size(0, item->to_int(), *item);
      case InputRule::Kind::Constant:
        if (values_equal(*item, rule.constant) || item->repr() == rule.constant.repr()) return;
        refuse(fmt::format("to be {}, the value that it was exported with", rule.constant.repr()),
               "found " + item->repr());
      case InputRule::Kind::Length:
        if (!item->is_dict() && !item->is_list() && !item->is_tuple())
          refuse("to be a container", "found " + Type::of(*item).python_str());
        return check_size(0, static_cast<int64_t>(item->is_dict() ? item->to_dict().size() : item->items().size()),
                          *item);
    }
  }

 private:
  /// The first size from which a symbol got its value.
  struct Binding {
    const InputRule* rule = nullptr;
    size_t dim = 0;
    int64_t value = 0;
  };

  static const Value* follow(const Value& container, const Value& step) {
    if (container.is_dict()) return container.to_dict().find(step);
    const bool has_item = (container.is_list() || container.is_tuple()) && step.is_int() &&
                          static_cast<size_t>(step.to_int()) < container.items().size();
    return has_item ? &container.items()[step.to_int()] : nullptr;
  }

  std::string name_of(const InputRule& rule) const {
    std::string name = method_.schema.arguments[rule.argument].name;
    for (const Value& step : rule.path) name += fmt::format("[{}]", step.repr());
    return name;
  }

  std::string describe(const SizeRule& size) const {
    if (!size.symbol) return std::to_string(size.offset);
    return (size.scale == 1 ? "" : fmt::format("{}*", size.scale)) + method_.symbols[*size.symbol].name +
           (size.offset == 0 ? "" : fmt::format("{:+}", size.offset));
  }

  std::string describe_shape() const {
    std::vector<std::string> sizes;
    sizes.reserve(rule_->sizes.size());
    for (const SizeRule& size : rule_->sizes) sizes.push_back(describe(size));
    return fmt::format("[{}]", fmt::join(sizes, ", "));
  }

  [[noreturn]] void refuse(const std::string& expected, const std::string& found, std::string_view advice = "") const {
    fail("{}() expected argument '{}' {}, but {}.{}\nDeclaration: {}", method_.schema.name, name_of(*rule_), expected,
         found, advice, method_.schema.str());
  }

  void check_tensor(const Tensor& tensor) {
    const bool follows_module = context_.converted_dtype && is_floating(*context_.converted_dtype) &&
                                (rule_->dtype == DType::Float32 || rule_->dtype == context_.package_dtype);
    const DType expected = follows_module ? *context_.converted_dtype : rule_->dtype;
    if (tensor.dtype() != expected && tensor.dtype() != rule_->dtype) {
      refuse(fmt::format("to have dtype {}", expected), fmt::format("found {}", tensor.dtype()));
    }
    if (tensor.sizes().size() != rule_->sizes.size()) {
      refuse(fmt::format("to have {} dimension(s), with shape {}", rule_->sizes.size(), describe_shape()),
             fmt::format("found shape {}", tensor.sizes().str()));
    }
    if (tensor.device() != context_.device && tensor.dim() > 0) {
      refuse(fmt::format("to be on {}, as the module is", context_.device),
             fmt::format("it is on {}", tensor.device()));
    }
    const Value whole(tensor);
    for (size_t dim = 0; dim < rule_->sizes.size(); ++dim) check_size(dim, tensor.sizes()[dim], whole);
  }

  void check_size(size_t dim, int64_t actual, const Value& item) {
    const SizeRule& size = rule_->sizes[dim];
    if (!size.symbol) {
      if (actual != size.offset) refuse_size(dim, actual, item, "");
      return;
    }
    const SizeSymbol& symbol = method_.symbols[*size.symbol];
    const int64_t scaled = actual - size.offset;
    if (scaled % size.scale != 0) refuse_size(dim, actual, item, fmt::format(" for a whole number {}", symbol.name));
    const int64_t value = scaled / size.scale;
    if (value < symbol.min)
      refuse_size(dim, actual, item, fmt::format(" where {} is at least {}", symbol.name, symbol.min));
    if (value > symbol.max)
      refuse_size(dim, actual, item, fmt::format(" where {} is at most {}", symbol.name, symbol.max));
    Binding& binding = bindings_[*size.symbol];
    if (binding.rule == nullptr) binding = {rule_, dim, value};
    if (binding.value != value) {
      refuse_size(dim, actual, item,
                  fmt::format(" where {} is {} (from dimension {} of '{}')", symbol.name, binding.value, binding.dim,
                              name_of(*binding.rule)));
    }
  }

  [[noreturn]] void refuse_size(size_t dim, int64_t actual, const Value& item, const std::string& condition) const {
    if (rule_->kind == InputRule::Kind::Tensor) {
      refuse(fmt::format("to have shape {}{}", describe_shape(), condition),
             fmt::format("found shape {}, with {} at dimension {}", item.to_tensor().sizes().str(), actual, dim),
             rule_->sizes[dim].symbol ? "" : " Export fixes every size that dynamic_shapes does not free.");
    }
    refuse(fmt::format("to {} {}{}", rule_->kind == InputRule::Kind::Length ? "have length" : "be",
                       describe(rule_->sizes[dim]), condition),
           fmt::format("found {}", actual));
  }

  const Function& method_;
  const Context& context_;
  CachedVector<Binding> bindings_;
  const InputRule* rule_ = nullptr;
};

}  // namespace

void check_input_rules(const Function& method, std::span<const Value> arguments, const Context& context) {
  RuleChecker checker(method, context);
  for (const InputRule& rule : method.input_rules) checker.check(rule, arguments[rule.argument]);
}

}  // namespace modelrun
