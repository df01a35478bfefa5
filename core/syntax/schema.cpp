#include <modelrun/schema.h>

#include <algorithm>

#include "core/base/check.h"
#include "core/syntax/literal.h"
#include "core/syntax/type_syntax.h"

namespace modelrun {
namespace {

Value parse_default(Lexer& lexer, const Argument& argument) {
  const size_t start = lexer.position();
  Value literal = parse_literal(lexer);
  if (argument.list_size && literal.is_scalar()) literal = Value::list(ValueList(*argument.list_size, literal));
  std::optional<Value> value = convert_literal(literal, argument.type);
  if (!value) lexer.fail_at(start, fmt::format("the default is not of type {}", argument.type.str()));
  return std::move(*value);
}

Argument parse_result(Lexer& lexer) {
  Argument result;
  parse_argument_type(lexer, result);
  if (lexer.at_identifier() || lexer.at_string()) result.name = parse_name(lexer);
  return result;
}

void parse_operator_name(Lexer& lexer, Schema& schema) {
  schema.name = lexer.identifier();
  if (lexer.accept("::")) schema.name.append("::").append(lexer.identifier());
  if (lexer.accept(".")) schema.overload = lexer.adjacent_name();
}

void parse_arguments(Lexer& lexer, Schema& schema) {
  bool keyword_only = false;
  lexer.expect("(");
  lexer.list_until(")", [&] {
    if (schema.variadic_arguments) lexer.fail_expected("')' after '...'");
    if (lexer.accept("...")) {
      schema.variadic_arguments = true;
    } else if (lexer.accept("*")) {
      keyword_only = true;
    } else {
      Argument argument = parse_result(lexer);
      argument.keyword_only = keyword_only;
      if (lexer.accept("=")) argument.default_value = parse_default(lexer, argument);
      schema.arguments.push_back(std::move(argument));
    }
  });
}

void parse_returns(Lexer& lexer, Schema& schema) {
  lexer.expect("->");
  if (lexer.accept("...")) {
    schema.variadic_returns = true;
    return;
  }
  const size_t start = lexer.position();
  if (lexer.accept("(")) {
    lexer.list_until(")", [&] { schema.returns.push_back(parse_result(lexer)); });
    // In `(str, t)[]`, the brackets turn out to be a tuple's.
    if (lexer.peek() != '[' && lexer.peek() != '?') return;
    lexer.rewind(start);
  }
  schema.returns = {parse_result(lexer)};
}

std::string format_default(const Argument& argument) {
  const Value& value = *argument.default_value;
  if (value.is_list() && argument.list_size > 1 && std::ssize(value.items()) == argument.list_size) {
    const Value& first = value.items().front();
    const auto is_first = [&](const Value& item) { return item.is_int() && values_equal(item, first); };
    if (std::ranges::all_of(value.items(), is_first)) return format_literal(first);
  }
  return format_literal(value);
}

std::string format_argument(const Argument& argument) {
  std::string text = argument.spelling.empty() ? argument.type.str() : argument.spelling;
  if (!argument.name.empty()) text += " " + format_name(argument.name);
  if (argument.default_value) text += "=" + format_default(argument);
  return text;
}

std::string format_arguments(const std::vector<Argument>& arguments, bool variadic) {
  std::string text;
  std::string_view separator;
  bool keyword_only = false;
  for (const Argument& argument : arguments) {
    text += std::exchange(separator, ", ");
    if (argument.keyword_only && !std::exchange(keyword_only, true)) text += "*, ";
    text += format_argument(argument);
  }
  if (variadic) text.append(separator).append("...");
  return text;
}

}  // namespace

Schema Schema::parse(std::string_view text) {
  constexpr size_t kMaxShownLength = 400;
  try {
    Lexer lexer(text);
    Schema schema;
    parse_operator_name(lexer, schema);
    parse_arguments(lexer, schema);
    parse_returns(lexer, schema);
    lexer.expect_end();
    return schema;
  } catch (const Error& error) {
    fail("{}, in the schema {}", error.what(), quote(text.substr(0, kMaxShownLength)));
  }
}

std::string Schema::full_name() const { return overload.empty() ? name : name + "." + overload; }

std::string Schema::str() const {
  std::string results = format_arguments(returns, variadic_returns);
  const bool is_bare = variadic_returns || (returns.size() == 1 && !results.starts_with('('));
  if (!is_bare) results = "(" + results + ")";
  return fmt::format("{}({}) -> {}", full_name(), format_arguments(arguments, variadic_arguments), results);
}

}  // namespace modelrun
