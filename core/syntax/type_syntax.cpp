#include "core/syntax/type_syntax.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "core/base/check.h"
#include "core/value/type_parts.h"

namespace modelrun {
namespace {

// The first name of each kind is the one that is printed.
constexpr std::pair<std::string_view, TypeKind> kSimpleTypes[] = {
    {"Tensor", TypeKind::Tensor},     {"int", TypeKind::Int},          {"float", TypeKind::Float},
    {"bool", TypeKind::Bool},         {"complex", TypeKind::Complex},  {"Scalar", TypeKind::Number},
    {"str", TypeKind::String},        {"Device", TypeKind::Device},    {"Generator", TypeKind::Generator},
    {"Function", TypeKind::Function}, {"NoneType", TypeKind::None},    {"Any", TypeKind::Any},
    {"None", TypeKind::None},         {"string", TypeKind::String},    {"number", TypeKind::Number},
    {"SymInt", TypeKind::Int},        {"SymBool", TypeKind::Bool},     {"SymFloat", TypeKind::Float},
    {"ScalarType", TypeKind::Int},    {"Layout", TypeKind::Int},       {"MemoryFormat", TypeKind::Int},
    {"QScheme", TypeKind::Int},       {"DeviceIndex", TypeKind::Int},  {"Dimname", TypeKind::String},
    {"AnyEnumType", TypeKind::Any},   {"AnyClassType", TypeKind::Any}, {"AnyTupleType", TypeKind::Any},
    {"AnyListType", TypeKind::Any},   {"Storage", TypeKind::Any},      {"Stream", TypeKind::Any},
    {"PyObject", TypeKind::Any},
};

constexpr std::pair<std::string_view, DType> kTensorTypes[] = {
    {"Float", DType::Float32},
    {"Double", DType::Float64},
    {"Half", DType::Float16},
    {"BFloat16", DType::BFloat16},
    {"Long", DType::Int64},
    {"Int", DType::Int32},
    {"Short", DType::Int16},
    {"Char", DType::Int8},
    {"Byte", DType::UInt8},
    {"Bool", DType::Bool},
    {"ComplexFloat", DType::Complex64},
    {"ComplexDouble", DType::Complex128},
};

template <class T, size_t N>
std::optional<T> find_by_name(const std::pair<std::string_view, T> (&table)[N], std::string_view name) {
  for (const auto& entry : table) {
    if (entry.first == name) return entry.second;
  }
  return std::nullopt;
}

template <class T, size_t N>
std::string name_in(const std::pair<std::string_view, T> (&table)[N], T value) {
  for (const auto& entry : table) {
    if (entry.second == value) return std::string(entry.first);
  }
  return "Any";
}

/// `t`, `t1`, `tVal`, or the `tuple` of an isinstance test. Any other unknown word is more likely a misspelt type.
bool is_variable_name(std::string_view name) {
  if (name == "tuple") return true;
  return name.front() == 't' && (name.size() == 1 || name[1] < 'a' || name[1] > 'z');
}

bool is_qualified(std::string_view name) { return is_dotted_name(name) && name.find('.') != std::string_view::npos; }

class TypeParser {
 public:
  /// `argument` is null in a graph.
  TypeParser(Lexer& lexer, Argument* argument) : lexer_(lexer), argument_(argument) {}

  Type parse() {
    const Lexer::Nested nested(lexer_);
    return with_suffixes(primary());
  }

 private:
  Type with_suffixes(Type type) {
    if (argument_ != nullptr && lexer_.accept("(")) read_alias();
    if (lexer_.accept("?")) {
      type = Type::optional(std::move(type));
    } else if (lexer_.accept("[")) {
      if (argument_ != nullptr && lexer_.at_number()) read_list_size();
      lexer_.expect("]");
      type = Type::list(std::move(type));
    } else {
      return type;
    }
    const Lexer::Nested nested(lexer_);
    return with_suffixes(std::move(type));
  }

  void read_alias() {
    if (!argument_->alias.empty()) argument_->alias += ", ";
    argument_->alias += lexer_.rest_of_line("(),");
    lexer_.expect(")");
  }

  void read_list_size() {
    const size_t start = lexer_.position();
    const int64_t size = lexer_.integer();
    if (size < 0 || size > static_cast<int64_t>(kMaxRank)) lexer_.fail_at(start, "the list's size is out of range");
    argument_->list_size = static_cast<int>(size);
  }

  Type primary() {
    if (lexer_.accept("(")) return Type::tuple(types_until(")"));
    if (lexer_.at_string()) {
      std::string name = lexer_.string();
      return at_fields() ? named_tuple(std::move(name)) : Type::of_class(std::move(name));
    }
    if (!lexer_.at_identifier()) lexer_.fail_expected("a type");
    const size_t start = lexer_.position();
    const std::string name(lexer_.dotted_name());
    if (at_fields()) return named_tuple(name == "NamedTuple" ? "" : name);
    if (const auto kind = find_by_name(kSimpleTypes, name)) {
      // Sizes with no dtype say too little to keep.
      if (*kind == TypeKind::Tensor && argument_ == nullptr) annotation(DType::Float32);
      return *kind;
    }
    if (const auto dtype = find_by_name(kTensorTypes, name)) return Type::tensor(annotation(*dtype));
    if ((name == "Enum" || name == "InterfaceType") && lexer_.accept("<")) {
      lexer_.dotted_name();
      lexer_.expect(">");
      return name == "Enum" ? Type::of_class(std::string(lexer_.text_since(start))) : TypeKind::Any;
    }
    if (name == "list") return TypeKind::List;
    if (is_qualified(name)) return Type::of_class(name);
    if (is_variable_name(name)) return Type::variable(name);
    return generic(name, start);
  }

  /// `Dict(str, int)`, and Python's spellings such as `List[int]`.
  Type generic(std::string_view name, size_t start) {
    constexpr std::string_view kGenerics[] = {"Dict", "List", "Optional", "Tuple", "Union", "Future", "Await", "RRef"};
    if (std::ranges::count(kGenerics, name) == 0) lexer_.fail_at(start, "unknown type " + quote(name));
    const bool square = lexer_.accept("[");
    if (!square) lexer_.expect("(");
    std::vector<Type> parts = types_until(square ? "]" : ")");
    if (name == "Tuple") return Type::tuple(std::move(parts));
    if (name == "Union") return Type::union_of(std::move(parts));
    const size_t wanted = name == "Dict" ? 2 : 1;
    if (parts.size() != wanted) lexer_.fail_at(start, fmt::format("{} takes {} type(s)", name, wanted));
    if (name == "Dict") return Type::dict(parts[0], parts[1]);
    if (name == "List") return Type::list(parts[0]);
    if (name == "Optional") return Type::optional(parts[0]);
    // Forked work runs at once, so a future is its value.
    return parts[0];
  }

  std::vector<Type> types_until(std::string_view close) {
    std::vector<Type> types;
    lexer_.list_until(close, [&] { types.push_back(parse()); });
    return types;
  }

  bool at_fields() {
    if (lexer_.peek() != '(') return false;
    const size_t start = lexer_.position();
    lexer_.expect("(");
    const bool has_name = lexer_.at_identifier() || lexer_.at_string();
    if (has_name) parse_name(lexer_);
    const bool found = has_name && lexer_.peek() == ':';
    lexer_.rewind(start);
    return found;
  }

  Type named_tuple(std::string name) {
    std::vector<std::string> fields;
    std::vector<Type> elements;
    lexer_.expect("(");
    lexer_.list_until(")", [&] {
      fields.push_back(parse_name(lexer_));
      lexer_.expect(":");
      elements.push_back(parse());
    });
    return Type::named_tuple(std::move(name), std::move(fields), std::move(elements));
  }

  TensorAnnotation annotation(DType dtype) {
    TensorAnnotation result{.dtype = dtype};
    const size_t start = lexer_.position();
    if (!lexer_.accept("(")) return result;
    result.sizes.emplace();
    lexer_.list_until(")", [&] { annotation_item(result); });
    if (result.strides && result.strides->size() != result.sizes->size()) {
      lexer_.fail_at(start, "strides must be given for every dimension or for none");
    }
    return result;
  }

  void annotation_item(TensorAnnotation& result) {
    const size_t start = lexer_.position();
    if (lexer_.accept("strides")) {
      if (result.strides) lexer_.fail_at(start, "the strides are given twice");
      lexer_.expect("=");
      lexer_.expect("[");
      result.strides.emplace();
      lexer_.list_until("]", [&] { result.strides->push_back(extent()); });
    } else if (lexer_.accept("requires_grad")) {
      lexer_.expect("=");
      result.requires_grad = lexer_.integer() != 0;
    } else if (lexer_.accept("device")) {
      lexer_.expect("=");
      result.device = lexer_.identifier();
      if (lexer_.accept(":")) *result.device += fmt::format(":{}", extent());
    } else {
      result.sizes->push_back(size());
      if (!lexer_.accept(":")) return;
      if (!result.strides) result.strides.emplace();
      result.strides_after_sizes = true;
      result.strides->push_back(extent());
    }
  }

  std::optional<int64_t> size() {
    if (lexer_.accept("*")) return std::nullopt;
    if (!lexer_.accept("SS(")) return extent();
    lexer_.integer();
    lexer_.expect(")");
    return std::nullopt;
  }

  int64_t extent() {
    if (lexer_.peek() == '-') lexer_.fail_expected("a number that is not negative");
    return lexer_.integer();
  }

  Lexer& lexer_;
  Argument* argument_;
};

std::string format_annotation(const TensorAnnotation& tensor) {
  std::string dtype = name_in(kTensorTypes, tensor.dtype);
  if (!tensor.sizes) return dtype;
  const bool has_strides = tensor.strides && tensor.strides->size() == tensor.sizes->size();
  std::vector<std::string> items;
  for (size_t i = 0; i < tensor.sizes->size(); ++i) {
    const std::optional<int64_t>& size = (*tensor.sizes)[i];
    items.push_back(size ? std::to_string(*size) : "*");
    if (has_strides && tensor.strides_after_sizes) items.back() += fmt::format(":{}", (*tensor.strides)[i]);
  }
  if (has_strides && !tensor.strides_after_sizes) {
    items.push_back(fmt::format("strides=[{}]", fmt::join(*tensor.strides, ", ")));
  }
  if (tensor.requires_grad) items.push_back(fmt::format("requires_grad={:d}", *tensor.requires_grad));
  if (tensor.device) items.push_back("device=" + *tensor.device);
  return fmt::format("{}({})", dtype, fmt::join(items, ", "));
}

std::string join_elements(const Type& type, std::string (Type::*spell)() const) {
  std::string text;
  for (size_t i = 0; i < type.elements().size(); ++i) {
    if (i > 0) text += ", ";
    if (!type.fields().empty() && spell == &Type::str) text += format_name(type.fields()[i]) + " : ";
    text += (type.elements()[i].*spell)();
  }
  return text;
}

std::string tuple_prefix(const Type& type) {
  if (type.fields().empty()) return "";
  if (type.name().empty()) return "NamedTuple";
  return is_dotted_name(type.name()) ? type.name() : quote(type.name());
}

}  // namespace

Type parse_type(Lexer& lexer) { return TypeParser(lexer, nullptr).parse(); }

void parse_argument_type(Lexer& lexer, Argument& argument) {
  const size_t start = lexer.position();
  argument.type = TypeParser(lexer, &argument).parse();
  argument.spelling = lexer.text_since(start);
}

std::string format_name(std::string_view name) { return is_identifier(name) ? std::string(name) : quote(name); }

std::string parse_name(Lexer& lexer) { return lexer.at_string() ? lexer.string() : std::string(lexer.identifier()); }

Type Type::parse(std::string_view text) {
  Lexer lexer(text);
  Type type = parse_type(lexer);
  lexer.expect_end();
  return type;
}

std::string Type::str() const {
  switch (kind_) {
    case TypeKind::Tensor:
      return annotation() != nullptr ? format_annotation(*annotation()) : "Tensor";
    case TypeKind::Optional:
      return elements()[0].str() + "?";
    case TypeKind::List:
      return elements()[0].str() + "[]";
    case TypeKind::Tuple:
      return fmt::format("{}({})", tuple_prefix(*this), join_elements(*this, &Type::str));
    case TypeKind::Dict:
      return fmt::format("Dict({})", join_elements(*this, &Type::str));
    case TypeKind::Union:
      return fmt::format("Union({})", join_elements(*this, &Type::str));
    case TypeKind::Class:
      if (!is_qualified(name())) return quote(name());
      return parts_ && parts_->spelled_as_enum ? fmt::format("Enum<{}>", name()) : name();
    case TypeKind::Variable:
      return name().empty() ? "t" : name();
    default:
      return name_in(kSimpleTypes, kind_);
  }
}

std::string Type::python_str() const {
  const std::string inside = join_elements(*this, &Type::python_str);
  switch (kind_) {
    case TypeKind::Tensor:
      return "Tensor";
    case TypeKind::Number:
      return "number";
    case TypeKind::Optional:
      return fmt::format("Optional[{}]", inside);
    case TypeKind::List:
      return fmt::format("List[{}]", inside);
    case TypeKind::Tuple:
      return name().empty() ? fmt::format("Tuple[{}]", inside.empty() ? "()" : inside) : name();
    case TypeKind::Dict:
      return fmt::format("Dict[{}]", inside);
    case TypeKind::Union:
      return fmt::format("Union[{}]", inside);
    case TypeKind::Class:
      return name();
    default:
      return str();
  }
}

}  // namespace modelrun
