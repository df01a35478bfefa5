#pragma once

#include <modelrun/value.h>

namespace modelrun {

/// An argument or a result in a Schema.
struct MODELRUN_API Argument {
  /// May be empty, for a result or an argument written as a bare type.
  std::string name;
  /// ScalarType, Layout, MemoryFormat and SymInt are Int; SymBool is Bool; SymFloat is Float.
  Type type;
  std::optional<Value> default_value;
  bool keyword_only = false;
  /// The 2 of `int[2]`, for which one int may stand. A default written as one int is already repeated.
  std::optional<int> list_size;
  /// The annotation of `Tensor(a)`, `Tensor(a!)`, `Tensor(a -> *)` or `t(*)`, without its brackets. Empty if none.
  std::string alias;
  /// The type with its annotation, as the schema spelled it.
  std::string spelling;

  /// Whether the operator changes this argument in place.
  bool is_written() const { return alias.find('!') != std::string::npos; }
};

/// A declaration in PyTorch's syntax: `aten::add.Tensor(Tensor self, Tensor other, *, Scalar alpha=1) -> Tensor`.
struct MODELRUN_API Schema {
  /// With its namespace, if it has one, and without the overload.
  std::string name;
  std::string overload;
  std::vector<Argument> arguments;
  /// `-> (Tensor, Tensor)` is two results, `-> ((Tensor, Tensor))` one tuple, and `-> ()` none.
  std::vector<Argument> returns;
  /// A trailing `...`.
  bool variadic_arguments = false;
  /// `-> ...`.
  bool variadic_returns = false;

  static Schema parse(std::string_view text);
  /// "aten::add.Tensor", or the name alone when there is no overload.
  std::string full_name() const;
  std::string str() const;
};

}  // namespace modelrun
