#include "core/syntax/literal.h"

#include <modelrun/containers.h>

#include <algorithm>
#include <cmath>

#include "core/base/check.h"

namespace modelrun {
namespace {

constexpr std::pair<std::string_view, int64_t> kNamedCodes[] = {
    {"uint8", 0},
    {"int8", 1},
    {"short", 2},
    {"int", 3},
    {"long", 4},
    {"int64", 4},
    {"half", 5},
    {"float16", 5},
    {"float", 6},
    {"float32", 6},
    {"double", 7},
    {"float64", 7},
    {"complex", 9},
    {"bool", 11},
    {"bfloat16", 15},
    {"strided", 0},
    {"Mean", 1},
    {"contiguous_format", 0},
    {"preserve_format", 1},
    {"channels_last", 2},
};

Value parse_number(Lexer& lexer) {
  Value real = lexer.number();
  if (lexer.accept("j")) return std::complex<double>(0, real.to_double());
  if ((lexer.peek() != '+' && lexer.peek() != '-') || !lexer.at_number()) return real;
  const double imaginary = lexer.number().to_double();
  lexer.expect("j");
  return std::complex<double>(real.to_double(), imaginary);
}

ValueList parse_items(Lexer& lexer, std::string_view close) {
  ValueList items;
  lexer.list_until(close, [&] { items.push_back(parse_literal(lexer)); });
  return items;
}

Value parse_dict(Lexer& lexer) {
  Value dict = Value::dict();
  lexer.list_until("}", [&] {
    const size_t start = lexer.position();
    Value key = parse_literal(lexer);
    if (key.is_list() || key.is_dict()) lexer.fail_at(start, "a list or a dict cannot be a key");
    lexer.expect(":");
    dict.to_dict().set(std::move(key), parse_literal(lexer));
  });
  return dict;
}

Value parse_device(Lexer& lexer) {
  const size_t start = lexer.position();
  const std::string name = lexer.string();
  lexer.expect(")");
  const std::optional<Value> device = convert_literal(name, TypeKind::Device);
  if (!device) lexer.fail_at(start, "unknown device " + quote(name));
  return *device;
}

std::string format_float(double value) {
  std::string text = fmt::format("{:.17g}", value);
  if (text.find_first_of(".en") == std::string::npos) text += '.';
  return text;
}

void append_literal(std::string& out, const Value& value, int depth);

void append_container(std::string& out, const Value& value, int depth) {
  MODELRUN_CHECK(depth < kMaxNesting, "a constant is nested over {} deep", kMaxNesting);
  std::string_view separator;
  if (value.is_dict()) {
    out += '{';
    for (const auto& [key, item] : value.to_dict().entries()) {
      out += std::exchange(separator, ", ");
      append_literal(out, key, depth + 1);
      out += ": ";
      append_literal(out, item, depth + 1);
    }
    out += '}';
    return;
  }
  out += value.is_list() ? '[' : '(';
  for (const Value& item : value.items()) {
    out += std::exchange(separator, ", ");
    append_literal(out, item, depth + 1);
  }
  if (value.is_tuple() && value.items().size() == 1) out += ',';
  out += value.is_list() ? ']' : ')';
}

std::string format_leaf(const Value& value) {
  switch (value.kind()) {
    case Value::Kind::None:
      return "None";
    case Value::Kind::Bool:
      return value.to_bool() ? "True" : "False";
    case Value::Kind::Int:
      return std::to_string(value.to_int());
    case Value::Kind::Float:
      return format_float(value.to_double());
    case Value::Kind::Complex: {
      const std::complex<double> z = value.to_complex();
      return fmt::format("{}{}{}j", format_float(z.real()), std::signbit(z.imag()) ? "" : "+", format_float(z.imag()));
    }
    case Value::Kind::String:
      return quote(value.to_string());
    case Value::Kind::Device:
      return fmt::format("torch.device({})", quote(value.to_device().str()));
    default:
      return fmt::format("<{}>", Type::of(value).str());
  }
}

void append_literal(std::string& out, const Value& value, int depth) {
  if (value.is_list() || value.is_tuple() || value.is_dict()) {
    append_container(out, value, depth);
  } else {
    out += format_leaf(value);
  }
}

std::optional<Value> convert_sequence(const Value& literal, const Type& type) {
  const bool is_list = type.kind() == TypeKind::List;
  if (is_list ? !literal.is_list() : !literal.is_tuple() || literal.items().size() != type.elements().size()) return {};
  ValueList items;
  for (const Value& item : literal.items()) {
    std::optional<Value> converted = convert_literal(item, type.elements()[is_list ? 0 : items.size()]);
    if (!converted) return {};
    items.push_back(std::move(*converted));
  }
  if (is_list) return Value::list(std::move(items));
  return Value(make_ref<Tuple>(std::move(items), type.fields().empty() ? Type() : type));
}

std::optional<Value> convert_dict(const Dict& literal, const Type& type) {
  Value dict = Value::dict();
  for (const auto& [key, item] : literal.entries()) {
    const std::optional<Value> converted_key = convert_literal(key, type.elements()[0]);
    const std::optional<Value> converted_item = convert_literal(item, type.elements()[1]);
    if (!converted_key || !converted_item) return {};
    dict.to_dict().set(*converted_key, *converted_item);
  }
  return dict;
}

bool has_named_tuple(const Type& type) {
  return !type.fields().empty() || std::ranges::any_of(type.elements(), has_named_tuple);
}

std::optional<Value> device_named(const std::string& name) {
  try {
    return Value(Device(name));
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace

Value parse_literal(Lexer& lexer) {
  if (lexer.at_number()) return parse_number(lexer);
  if (lexer.at_string()) return lexer.string();
  if (lexer.accept("None")) return {};
  if (lexer.accept("True")) return true;
  if (lexer.accept("False")) return false;
  const Lexer::Nested nested(lexer);
  if (lexer.accept("[")) return Value::list(parse_items(lexer, "]"));
  if (lexer.accept("(")) return Value::tuple(parse_items(lexer, ")"));
  if (lexer.accept("{")) return parse_dict(lexer);
  if (lexer.accept("torch.device(")) return parse_device(lexer);
  if (lexer.accept("annotate(")) {
    lexer.skip_item();
    lexer.expect(",");
    Value value = parse_literal(lexer);
    lexer.expect(")");
    return value;
  }
  for (const auto& [name, code] : kNamedCodes) {
    if (lexer.accept(name)) return code;
  }
  lexer.fail_expected("a value");
}

std::string format_literal(const Value& value) {
  std::string text;
  append_literal(text, value, 0);
  return text;
}

std::optional<Value> convert_literal(const Value& literal, const Type& type) {
  const TypeKind kind = type.kind();
  const bool is_named_already = literal.is_tuple() && literal.to_tuple().type.kind() == TypeKind::Tuple;
  if ((is_named_already || !has_named_tuple(type)) && type.accepts(literal)) return literal;
  if (kind == TypeKind::List || kind == TypeKind::Tuple) return convert_sequence(literal, type);
  if (kind == TypeKind::Dict && literal.is_dict()) return convert_dict(literal.to_dict(), type);
  if (kind == TypeKind::Optional && !literal.is_none()) return convert_literal(literal, type.elements()[0]);
  if (type.accepts(literal)) return literal;
  if (kind == TypeKind::Bool && literal.is_int()) return Value(literal.to_int() != 0);
  if (kind == TypeKind::Float && literal.is_int()) return Value(literal.to_double());
  if (kind == TypeKind::Complex && literal.is_scalar()) return Value(literal.to_complex());
  if (kind == TypeKind::Device && literal.is_string()) return device_named(literal.to_string());
  return std::nullopt;
}

}  // namespace modelrun
