#include "signature.h"

#include <fmt/ranges.h>
#include <modelrun/containers.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

namespace modelrun::typed_api {
namespace {

using Names = std::set<std::string_view>;
using TypeTable = std::map<std::string_view, std::array<std::string_view, 2>>;

/// Tensor has these of its own, or they mean something only inside a script.
const Names kHandWritten = {"as_tensor", "backward", "data",           "dict", "dim",    "element_size", "grad",
                            "item",      "len",      "storage_offset", "size", "stride", "numel",        "tensor"};
/// The functions of these names are namespaces.
const Names kOnlyMethods = {"cpu", "cuda"};
/// Where two overloads take the same call, the one with fewer arguments gets it. These come first all the same.
const Names kPreferred = {"aten::stft.center"};

/// A schema's type as a parameter of each dialect.
const TypeTable kParameterTypes = {
    {"Tensor", {"const Tensor&", "const Tensor&"}},
    {"Tensor?", {"const std::optional<Tensor>&", "const std::optional<Tensor>&"}},
    {"Tensor[]", {"Tensors", "TensorList"}},
    {"Tensor?[]", {"Tensors", "const c10::List<std::optional<Tensor>>&"}},
    {"bool", {"bool", "bool"}},
    {"bool?", {"std::optional<bool>", "std::optional<bool>"}},
    {"int", {"int64_t", "int64_t"}},
    {"int?", {"std::optional<int64_t>", "std::optional<int64_t>"}},
    {"int[]", {"const Ints&", "IntArrayRef"}},
    {"int[]?", {"const OptionalInts&", "OptionalIntArrayRef"}},
    {"float", {"double", "double"}},
    {"float?", {"std::optional<double>", "std::optional<double>"}},
    {"float[]", {"const std::vector<double>&", "ArrayRef<double>"}},
    {"float[]?", {"const std::optional<std::vector<double>>&", "std::optional<ArrayRef<double>>"}},
    {"Scalar", {"const Scalar&", "const Scalar&"}},
    {"Scalar?", {"const std::optional<Scalar>&", "const std::optional<Scalar>&"}},
    {"str", {"std::string_view", "std::string_view"}},
    {"str?", {"std::optional<std::string_view>", "std::optional<std::string_view>"}},
    {"ScalarType", {"DType", "ScalarType"}},
    {"ScalarType?", {"std::optional<DType>", "std::optional<ScalarType>"}},
    {"Device", {"Device", "Device"}},
    {"Device?", {"std::optional<Device>", "std::optional<Device>"}},
    {"Layout?", {"", "std::optional<Layout>"}},
    {"MemoryFormat", {"MemoryFormat", "MemoryFormat"}},
    {"MemoryFormat?", {"std::optional<MemoryFormat>", "std::optional<MemoryFormat>"}},
    {"Generator?", {"GeneratorRef", "const std::optional<Generator>&"}},
};

const TypeTable kResultTypes = {
    {"Tensor", {"Tensor", "Tensor"}},  {"Tensor[]", {"std::vector<Tensor>", "std::vector<Tensor>"}},
    {"Tensor?", {"Tensor", "Tensor"}}, {"bool", {"bool", "bool"}},
    {"int", {"int64_t", "int64_t"}},   {"float", {"double", "double"}},
    {"Scalar", {"Scalar", "Scalar"}},  {"ScalarType", {"DType", "ScalarType"}},
};

/// The type without alias marks, list sizes and "Sym". An int that stands for an enum keeps the enum's name.
std::string plain_type(const Argument& argument) {
  for (const std::string_view name : {"ScalarType", "Layout", "MemoryFormat"}) {
    if (argument.spelling.starts_with(name)) return argument.spelling;
  }
  return argument.type.str();
}

std::string_view cpp_type(const TypeTable& table, const Argument& argument, Dialect dialect) {
  return table.at(plain_type(argument))[static_cast<size_t>(dialect)];
}

bool has_cpp_types(const Schema& schema) {
  const auto all_in = [](const std::vector<Argument>& arguments, const TypeTable& table) {
    return std::ranges::all_of(arguments, [&](const Argument& each) { return table.contains(plain_type(each)); });
  };
  return all_in(schema.arguments, kParameterTypes) && all_in(schema.returns, kResultTypes);
}

std::string literal(const Argument& argument, Dialect dialect) {
  if (!argument.default_value) return "";
  const Value& value = *argument.default_value;
  const std::string type = plain_type(argument);
  if (value.is_none()) return "{}";
  if (value.is_bool()) return value.to_bool() ? "true" : "false";
  if (value.is_string()) return fmt::format("{:?}", value.to_string());
  if (type.starts_with("MemoryFormat")) return fmt::format("MemoryFormat({})", value.to_int());
  if (type.starts_with("ScalarType"))
    return fmt::format("{}({})", dialect == Dialect::Modelrun ? "DType" : "ScalarType", value.to_int());
  if (value.is_list()) return fmt::format("{{{}}}", fmt::join(value.to_shape(), ", "));
  if (value.is_double() && std::isinf(value.to_double())) return value.to_double() < 0 ? "-HUGE_VAL" : "HUGE_VAL";
  return value.repr();
}

bool involves_tensors(const Type& type) {
  return type.kind() == TypeKind::Tensor || std::ranges::any_of(type.elements(), involves_tensors);
}

bool is_generic(const Type& type) {
  return type.kind() == TypeKind::Any || type.kind() == TypeKind::Variable ||
         std::ranges::any_of(type.elements(), is_generic);
}

/// Whether it is one of PyTorch's public functions on tensors, rather than an internal or a piece of the language.
bool is_public(const Schema& schema) {
  if (!schema.name.starts_with("aten::")) return false;
  const std::string_view name = std::string_view(schema.name).substr(schema.name.find("::") + 2);
  const auto has = [&](auto test) {
    return std::ranges::any_of(schema.arguments, test, &Argument::type) ||
           std::ranges::any_of(schema.returns, test, &Argument::type);
  };
  const bool is_internal = name[0] < 'a' || name.starts_with("sym_") || name.ends_with("_backward") ||
                           schema.overload.starts_with("prim_") || schema.overload.ends_with("hacked_twin");
  const bool has_out = std::ranges::any_of(
      schema.arguments, [](const Argument& argument) { return argument.keyword_only && argument.is_written(); });
  const bool names_dtypes = !schema.arguments.empty() && plain_type(schema.arguments[0]) == "ScalarType";
  return (has(involves_tensors) || names_dtypes) && !has(is_generic) && !is_internal && !has_out &&
         !kHandWritten.contains(name) && !schema.variadic_arguments && !schema.variadic_returns;
}

/// Whether dtype, layout, device and pin_memory start here.
bool starts_options(const Schema& schema, size_t index) {
  return index + 3 < schema.arguments.size() && schema.arguments[index].name == "dtype" &&
         schema.arguments[index + 3].name == "pin_memory";
}

bool has_options(const Schema& schema) {
  return std::ranges::count(schema.arguments, "pin_memory", &Argument::name) > 0 &&
         std::ranges::count(schema.arguments, "layout", &Argument::name) > 0;
}

bool is_self(const Argument& argument) { return argument.name == "self" && plain_type(argument) == "Tensor"; }

void add_result(Signature& signature, Dialect dialect) {
  const Schema& schema = *signature.schema;
  if (schema.returns.size() == 1 && schema.returns[0].is_written()) {
    const auto written = std::ranges::find(schema.arguments, schema.returns[0].alias, &Argument::alias);
    signature.returned = signature.arguments.at(written - schema.arguments.begin());
    signature.result = dialect == Dialect::Modelrun ? "const Tensor&" : "Tensor&";
    return;
  }
  std::vector<std::string_view> types;
  types.reserve(schema.returns.size());
  for (const Argument& result : schema.returns) types.push_back(cpp_type(kResultTypes, result, dialect));
  if (types.size() > 1) {
    signature.result = fmt::format("std::tuple<{}>", fmt::join(types, ", "));
  } else {
    signature.result = types.empty() ? "void" : types[0];
  }
}

/// libtorch has each factory twice: with one TensorOptions, and with the four arguments that it stands for.
Signature make_signature(const Schema& schema, Dialect dialect, bool as_method, bool packs_options) {
  Signature signature{.schema = &schema, .name = schema.name.substr(schema.name.find("::") + 2)};
  for (size_t index = 0; index < schema.arguments.size(); ++index) {
    const Argument& argument = schema.arguments[index];
    if (as_method && is_self(argument)) {
      signature.arguments.emplace_back("*this");
    } else if (packs_options && starts_options(schema, index)) {
      signature.parameters.push_back({"const TensorOptions&", "options", literal(argument, dialect)});
      // Given options with no dtype, libtorch's randint takes the default dtype, and not that of its schema.
      const char* dtype = signature.name == "randint" ? "options.dtype().toScalarType()" : "options.scalar_type_opt()";
      signature.arguments.insert(signature.arguments.end(),
                                 {dtype, "std::nullopt", "options.device_opt()", "std::nullopt"});
      if (signature.name != "to") signature.factory_options = "options";
      index += 3;
    } else if (packs_options && argument.name == "memory_format" && has_options(schema)) {
      signature.parameters.push_back({std::string(cpp_type(kParameterTypes, argument, dialect)), argument.name, "{}"});
      signature.arguments.emplace_back("detail::either(options, memory_format)");
    } else if (dialect == Dialect::Modelrun && (argument.name == "layout" || argument.name == "pin_memory")) {
      signature.arguments.emplace_back("std::nullopt");
    } else {
      std::string_view type = cpp_type(kParameterTypes, argument, dialect);
      // One int for the sizes would let randint(2, 10) pass for a range.
      if (type == "const Ints&" && argument.name == "size" && !as_method) type = "const Shape&";
      signature.parameters.push_back({std::string(type), argument.name, literal(argument, dialect)});
      signature.arguments.push_back(argument.name);
    }
  }
  add_result(signature, dialect);
  return signature;
}

/// The signatures of one name, and every list of parameter types that a call of them can have.
class OverloadSet {
 public:
  /// Takes away the defaults that would let a call match an earlier overload too. `first_default` is the lowest
  /// place at which there may be one.
  void add(Signature signature, size_t first_default = 0) {
    std::vector<std::string> calls{""};
    size_t required = std::min(first_default, signature.parameters.size());
    for (const Parameter& parameter : signature.parameters) {
      if (parameter.default_value.empty()) required = std::max(required, calls.size());
      calls.push_back(calls.back() + parameter.type + ";");
    }
    for (size_t count = required; count < calls.size(); ++count) {
      if (calls_.contains(calls[count])) required = count + 1;
    }
    if (required == calls.size()) return;
    calls_.insert(calls.begin() + required, calls.end());
    for (size_t index = 0; index < required; ++index) signature.parameters[index].default_value.clear();
    signatures_.push_back(std::move(signature));
  }

  /// An int converts to a bool as readily as to a dimension, so x.std(1) needs an overload of its own.
  void add_overload_for_int(size_t place, Dialect dialect) {
    const auto takes = [place](const Signature& signature, auto test) {
      return signature.parameters.size() > place && test(signature.parameters[place]) &&
             (signature.parameters.size() == place + 1 || !signature.parameters[place + 1].default_value.empty());
    };
    const auto by_dim = std::ranges::find_if(signatures_, [&](const Signature& each) {
      return takes(each, [](const Parameter& parameter) { return parameter.name == "dim"; });
    });
    const bool has_rival = std::ranges::any_of(signatures_, [&](const Signature& each) {
      return takes(each, [](const Parameter& parameter) { return parameter.type == "bool"; });
    });
    if (by_dim == signatures_.end() || !has_rival) return;
    Signature signature = *by_dim;
    Parameter& dim = signature.parameters[place];
    const std::string_view dims_type = dialect == Dialect::Modelrun ? "Ints" : "IntArrayRef";
    const std::string_view type = dim.type == "int64_t" ? "int64_t" : dims_type;
    std::ranges::replace(signature.arguments, dim.name, fmt::format("{}(static_cast<int64_t>(dim))", type));
    dim = {dialect == Dialect::Modelrun ? "Integer auto" : "int", "dim", ""};
    // The later arguments are left to the operator's defaults.
    signature.parameters.resize(place + 1);
    signature.arguments.resize(2);
    add(std::move(signature));
  }

  std::vector<Signature>& signatures() { return signatures_; }

 private:
  std::set<std::string> calls_;
  std::vector<Signature> signatures_;
};

}  // namespace

std::vector<Signature> signatures(Dialect dialect, bool as_methods) {
  std::vector<const Operator*> operators = all_operators();
  std::ranges::stable_sort(operators, {}, [](const Operator* op) {
    return kPreferred.contains(op->schema().full_name()) ? 0 : op->schema().arguments.size();
  });
  std::map<std::string, OverloadSet> sets;
  for (const Operator* op : operators) {
    const Schema& schema = op->schema();
    if (!is_public(schema) || !has_cpp_types(schema) || (as_methods && std::ranges::none_of(schema.arguments, is_self)))
      continue;
    const bool is_libtorch = dialect == Dialect::Libtorch;
    Signature signature = make_signature(schema, dialect, as_methods, is_libtorch);
    const bool is_in_module = signature.name.starts_with("fft_") || signature.name.starts_with("linalg_") ||
                              signature.name.starts_with("special_");
    if (as_methods ? is_in_module : kOnlyMethods.contains(signature.name)) continue;
    OverloadSet& set = sets[signature.name];
    set.add(std::move(signature));
    if (is_libtorch && has_options(schema)) set.add(make_signature(schema, dialect, as_methods, false), SIZE_MAX);
  }
  std::vector<Signature> all;
  for (auto& [name, set] : sets) {
    set.add_overload_for_int(as_methods ? 0 : 1, dialect);
    std::ranges::move(set.signatures(), std::back_inserter(all));
  }
  return all;
}

}  // namespace modelrun::typed_api
