#pragma once

#include <modelrun/libtorch/tensor_options.h>
#include <modelrun/type.h>

namespace c10 {

enum class TypeKind : uint8_t {
#define MODELRUN_KIND(Name, Native) Name##Type = static_cast<uint8_t>(modelrun::TypeKind::Native)
  MODELRUN_KIND(Any, Any),
  MODELRUN_KIND(None, None),
  MODELRUN_KIND(Bool, Bool),
  MODELRUN_KIND(Int, Int),
  MODELRUN_KIND(Float, Float),
  MODELRUN_KIND(Complex, Complex),
  MODELRUN_KIND(Number, Number),
  MODELRUN_KIND(String, String),
  MODELRUN_KIND(DeviceObj, Device),
  MODELRUN_KIND(Tensor, Tensor),
  MODELRUN_KIND(Optional, Optional),
  MODELRUN_KIND(List, List),
  MODELRUN_KIND(Tuple, Tuple),
  MODELRUN_KIND(Dict, Dict),
  MODELRUN_KIND(Union, Union),
  MODELRUN_KIND(Class, Class),
#undef MODELRUN_KIND
};

/// A dotted name, such as "__torch__.models.Encoder".
class QualifiedName {
 public:
  explicit QualifiedName(std::string dotted) : dotted_(std::move(dotted)) {}

  std::string qualifiedName() const { return dotted_; }
  std::string name() const { return dotted_.substr(dotted_.rfind('.') + 1); }

 private:
  std::string dotted_;
};

/// A TorchScript type. It is a value that also acts as a pointer to itself, so that it serves as TypePtr.
class Type {
 public:
  explicit Type(modelrun::Type native = {}) : native_(std::move(native)) {}
  const Type* operator->() const { return this; }
  const Type& operator*() const { return *this; }

  TypeKind kind() const { return TypeKind(native_.kind()); }
  std::string str() const { return native_.str(); }
  std::string annotation_str() const { return native_.python_str(); }
  std::string repr_str() const { return annotation_str(); }
  std::optional<QualifiedName> name() const {
    return native_.name().empty() ? std::nullopt : std::optional(QualifiedName(native_.name()));
  }
  Type containedType(size_t index) const { return Type(native_.elements().at(index)); }
  size_t containedTypeSize() const { return native_.elements().size(); }
  bool isSubtypeOf(const Type& other) const { return native_.is_subtype_of(other.native_); }
  bool operator==(const Type& other) const { return isSubtypeOf(other) && other.isSubtypeOf(*this); }

  const modelrun::Type& native() const { return native_; }

 private:
  modelrun::Type native_;
};

using TypePtr = Type;

inline std::ostream& operator<<(std::ostream& stream, const Type& type) { return stream << type.str(); }

template <modelrun::TypeKind Kind>
struct PlainType {
  static TypePtr get() { return Type(Kind); }
};

using AnyType = PlainType<modelrun::TypeKind::Any>;
using NoneType = PlainType<modelrun::TypeKind::None>;
using BoolType = PlainType<modelrun::TypeKind::Bool>;
using IntType = PlainType<modelrun::TypeKind::Int>;
using FloatType = PlainType<modelrun::TypeKind::Float>;
using StringType = PlainType<modelrun::TypeKind::String>;
using TensorType = PlainType<modelrun::TypeKind::Tensor>;

struct OptionalType {
  static TypePtr create(const TypePtr& element) { return Type(modelrun::Type::optional(element.native())); }
  static TypePtr ofTensor() { return create(TensorType::get()); }
};

struct ListType {
  static TypePtr create(const TypePtr& element) { return Type(modelrun::Type::list(element.native())); }
  static TypePtr ofTensors() { return create(TensorType::get()); }
  static TypePtr ofInts() { return create(IntType::get()); }
  static TypePtr ofFloats() { return create(FloatType::get()); }
  static TypePtr ofStrings() { return create(StringType::get()); }
};

struct DictType {
  static TypePtr create(const TypePtr& key, const TypePtr& value) {
    return Type(modelrun::Type::dict(key.native(), value.native()));
  }
};

struct TupleType {
  static TypePtr create(const std::vector<TypePtr>& elements) {
    std::vector<modelrun::Type> types;
    types.reserve(elements.size());
    for (const TypePtr& element : elements) types.push_back(element.native());
    return Type(modelrun::Type::tuple(std::move(types)));
  }
};

}  // namespace c10
