#pragma once

#include <modelrun/dtype.h>

#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace modelrun {

class Value;

enum class TypeKind : uint8_t {
  Any,
  None,
  Bool,
  Int,
  Float,
  Complex,
  Number,  ///< "Scalar": a bool, int, float or complex.
  String,
  Device,
  Generator,
  Function,
  Tensor,
  Optional,
  List,
  Tuple,
  Dict,
  Union,
  Class,     ///< A module, script class, interface or enum, by name.
  Variable,  ///< A schema's `t`, which stands for any type.
};

/// What an annotation such as `Float(4, *, strides=[5, 1])` says. It documents a graph; nothing relies on it.
struct TensorAnnotation {
  DType dtype = DType::Float32;
  std::optional<std::vector<std::optional<int64_t>>> sizes;
  std::optional<std::vector<int64_t>> strides;
  std::optional<bool> requires_grad;
  std::optional<std::string> device;
  /// Whether the strides were written `4:5`, so that they print as they were read.
  bool strides_after_sizes = false;
  bool operator==(const TensorAnnotation&) const = default;
};

/// A static type of TorchScript. Immutable and cheap to copy.
class MODELRUN_API Type {
 public:
  /// A type that has no parts.
  Type(TypeKind kind = TypeKind::Any);
  static Type tensor(TensorAnnotation annotation);
  static Type optional(Type element);
  static Type list(Type element);
  static Type dict(Type key, Type value);
  static Type tuple(std::vector<Type> elements);
  static Type named_tuple(std::string name, std::vector<std::string> fields, std::vector<Type> elements);
  static Type union_of(std::vector<Type> choices);
  static Type of_class(std::string qualified_name);
  static Type variable(std::string name);
  /// Reads the syntax of graphs and schemas: `int?`, `Dict(str, Tensor)`, `(int, float[])`, `Float(*, 3)`.
  static Type parse(std::string_view text);
  /// The type of a value, judging containers by what they hold.
  static Type of(const Value& value);

  TypeKind kind() const { return kind_; }
  /// The element of an optional or list; key and value of a dict; the members of a tuple or union.
  const std::vector<Type>& elements() const;
  /// Of a class, a variable or a named tuple; otherwise empty.
  const std::string& name() const;
  /// Of a named tuple; otherwise empty.
  const std::vector<std::string>& fields() const;
  /// Null unless this is an annotated tensor.
  const TensorAnnotation* annotation() const;

  /// Whether `value`, with all that it contains, is of this type. No conversion is considered.
  bool accepts(const Value& value) const;
  /// Whether every value of this type is also one of `other`. Tensor annotations are ignored.
  bool is_subtype_of(const Type& other) const;

  /// In the syntax of parse().
  std::string str() const;
  /// As Python annotates it, for messages: `List[int]`, `Optional[Tensor]`.
  std::string python_str() const;
  bool operator==(const Type& other) const;

 private:
  struct Parts;

  TypeKind kind_;
  std::shared_ptr<const Parts> parts_;
};

}  // namespace modelrun
