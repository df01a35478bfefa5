#include "commands/commands.h"
#include "commands/programs.h"
#include "display/drawing.h"
#include "display/terminal.h"
#include "io/argument_types.h"
#include "io/json.h"
#include "io/nesting.h"

namespace modelrun::cli {
namespace {

/// A number, or a formula such as "2*half+1".
Value describe_size(const Function& method, const SizeRule& rule) {
  if (!rule.symbol) return rule.offset;
  std::string text = method.symbols[*rule.symbol].name;
  if (rule.scale != 1) text = fmt::format("{}*{}", rule.scale, text);
  if (rule.offset != 0) text += fmt::format("{:+}", rule.offset);
  return text;
}

Value describe_rule(const Function& method, const InputRule& rule) {
  ValueList sizes;
  std::vector<std::string> words;
  words.reserve(rule.sizes.size());
  for (const SizeRule& size : rule.sizes) words.push_back(name_of(sizes.emplace_back(describe_size(method, size))));
  Value description = Value::dict({{"name", item_name(method, rule.argument, rule.path)}});
  Dict& fields = description.to_dict();
  switch (rule.kind) {
    case InputRule::Kind::Tensor:
      fields.set("dtype", dtype_name(rule.dtype));
      fields.set("shape", Value::list(std::move(sizes)));
      fields.set("expects", fmt::format("{} [{}]", dtype_name(rule.dtype), join(words)));
      break;
    case InputRule::Kind::Integer:
      fields.set("expects", "the int " + join(words));
      break;
    case InputRule::Kind::Constant:
      fields.set("expects", "always " + rule.constant.repr());
      break;
    case InputRule::Kind::Length:
      fields.set("expects", join(words) + " item(s)");
      break;
  }
  return description;
}

std::string signature_of(const Schema& schema) {
  std::vector<std::string> parts;
  bool in_keywords = false;
  for (const Argument& argument : std::span(schema.arguments).subspan(1)) {
    if (argument.keyword_only && !std::exchange(in_keywords, true)) parts.emplace_back("*");
    parts.push_back(fmt::format("{}: {}{}", argument.name, argument.type.python_str(),
                                argument.default_value ? " = " + argument.default_value->repr() : ""));
  }
  const std::string result = schema.returns.empty() ? "None" : schema.returns[0].type.python_str();
  return fmt::format("{}({}) -> {}", schema.name, join(parts), result);
}

Value describe_method(const Function& method) {
  ValueList inputs;
  for (const InputRule& rule : method.input_rules) inputs.push_back(describe_rule(method, rule));
  ValueList symbols;
  for (const SizeSymbol& symbol : method.symbols) {
    const Value max = symbol.max == INT64_MAX ? Value() : Value(symbol.max);
    symbols.push_back(Value::dict({{"name", symbol.name}, {"min", symbol.min}, {"max", max}}));
  }
  return Value::dict({{"name", method.schema.name},
                      {"signature", signature_of(method.schema)},
                      {"inputs", Value::list(std::move(inputs))},
                      {"dynamic_sizes", Value::list(std::move(symbols))}});
}

/// The tensors at and below a module. A tied one counts once.
struct Holdings {
  using Tensors = std::map<const RefCounted*, int64_t>;
  Tensors parameters;
  Tensors buffers;

  static int64_t count(const Tensors& tensors) {
    int64_t total = 0;
    for (const auto& [identity, elements] : tensors) total += std::min(elements, INT64_MAX - total);
    return total;
  }
};

Value describe_module(const std::string& name, const Object& module, int levels_below, Holdings& parent) {
  Holdings holdings;
  ValueList children;
  for (size_t index = 0; index < module.slots.size(); ++index) {
    const Class::Attribute& attribute = module.type->attributes[index];
    const Value& value = module.slots[index];
    if (value.is_object() && value.to_object().type->kind == Class::Kind::Module) {
      Value child = describe_module(attribute.name, value.to_object(), levels_below - 1, holdings);
      if (levels_below > 0) children.push_back(std::move(child));
    } else if (value.is_tensor() &&
               (attribute.role == Class::Role::Parameter || attribute.role == Class::Role::Buffer)) {
      auto& tensors = attribute.role == Class::Role::Parameter ? holdings.parameters : holdings.buffers;
      tensors.emplace(value.identity(), value.to_tensor().numel());
    }
  }
  Value description = Value::dict({{"name", name},
                                   {"type", module.type->name},
                                   {"parameters", Holdings::count(holdings.parameters)},
                                   {"buffer_elements", Holdings::count(holdings.buffers)},
                                   {"children", Value::list(std::move(children))}});
  parent.parameters.merge(holdings.parameters);
  parent.buffers.merge(holdings.buffers);
  return description;
}

void count_operators(const ir::Block& block, std::map<std::string, int64_t>& counts) {
  for (const ir::Node* node : block.nodes) {
    if (node->kind != ir::kinds::kConstant && node->kind != ir::kinds::kGetAttr) {
      ++counts[node->overload.empty() ? node->kind : node->kind + "." + node->overload];
    }
    for (const ir::Block* inner : node->blocks) count_operators(*inner, counts);
  }
}

Value describe_package(const Package& package, const Options& options) {
  ValueList methods;
  for (const std::string& name : package.root->type->methods)
    methods.push_back(describe_method(find_method(package, name)));
  std::map<std::string, int64_t> counts;
  for (const auto& [name, function] : package.functions) count_operators(function->graph.body(), counts);
  ValueList missing;
  for (const MissingOperator& op : find_missing_operators(package)) missing.emplace_back(op.name);
  Holdings holdings;
  return Value::dict({{"file", options.file},
                      {"bytes", std::filesystem::file_size(options.file)},
                      {"methods", Value::list(std::move(methods))},
                      {"module", describe_module("", *package.root, options.depth.value_or(INT32_MAX), holdings)},
                      {"operators", Value::dict({counts.begin(), counts.end()})},
                      {"missing_operators", Value::list(std::move(missing))},
                      {"metadata", Value::dict({package.metadata.begin(), package.metadata.end()})}});
}

void print_method(const Dict& method) {
  print_line("  {}", method.at("signature").to_string());
  for (const Value& input : method.at("inputs").items()) {
    print_line("    {}: {}", input.to_dict().at("name").to_string(), input.to_dict().at("expects").to_string());
  }
  for (const Value& item : method.at("dynamic_sizes").items()) {
    const Dict& size = item.to_dict();
    const std::string upper = size.at("max").is_none() ? "" : " <= " + size.at("max").repr();
    print_line("    where {} <= {}{}", size.at("min").to_int(), size.at("name").to_string(), upper);
  }
}

void add_module_rows(const Dict& module, size_t depth, std::vector<std::vector<std::string>>& rows) {
  const std::string name = depth == 0 ? "(top)" : std::string(2 * depth, ' ') + module.at("name").to_string();
  const auto count = [&](const char* key) {
    return module.at(key).to_int() == 0 ? "" : format_count(module.at(key).to_int());
  };
  rows.push_back({name, count("parameters"), count("buffer_elements"), module.at("type").to_string()});
  for (const Value& child : module.at("children").items()) add_module_rows(child.to_dict(), depth + 1, rows);
}

void print_entries(std::string_view title, const Dict& entries, std::string_view alignments) {
  constexpr size_t kMaxLength = 200;
  if (entries.size() == 0) return;
  std::vector<std::vector<std::string>> rows;
  for (const auto& [key, value] : entries.entries()) {
    const std::string text = name_of(value);
    const bool is_long = text.size() > kMaxLength;
    rows.push_back({key.to_string(), is_long ? fmt::format("({}; --json shows it)", format_bytes(text.size())) : text});
  }
  print(fmt::format("\n{}\n{}", title, format_table(rows, alignments)));
}

void print_description(const Dict& description) {
  const Dict& top = description.at("module").to_dict();
  print_line("{}: {}, {} parameters", description.at("file").to_string(),
             format_bytes(description.at("bytes").to_int()), format_count(top.at("parameters").to_int()));
  print("\nMethods\n");
  for (const Value& method : description.at("methods").items()) print_method(method.to_dict());

  std::vector<std::vector<std::string>> rows = {{"name", "parameters", "buffers", "type"}};
  add_module_rows(top, 0, rows);
  print("\nModules\n" + format_table(rows, "<>><"));
  print_entries("Operators", description.at("operators").to_dict(), "<>");
  const std::span<const Value> missing = description.at("missing_operators").items();
  if (!missing.empty()) print("\nMissing operators, which --load-ops could register\n");
  for (const Value& name : missing) print_line("  {}", name.to_string());
  print_entries("Metadata", description.at("metadata").to_dict(), "<<");
}

}  // namespace

void inspect_command(const Options& options) {
  const Package package = read_verified_package(options.file);
  if (options.dot || !options.graph.empty()) {
    const std::string dot = to_dot(find_method(package, options.method_name()).graph);
    if (!options.graph.empty()) draw(dot, options.graph);
    if (options.dot) print(dot);
  } else if (options.json) {
    print_json(describe_package(package, options));
  } else {
    print_description(describe_package(package, options).to_dict());
  }
}

}  // namespace modelrun::cli
