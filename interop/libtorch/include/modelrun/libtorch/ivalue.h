#pragma once

#include <modelrun/libtorch/tensor.h>
#include <modelrun/libtorch/type.h>

namespace torch::jit {
struct Module;
}

namespace modelrun::libtorch {

class DictState;
class ListState;

/// How a C++ type appears in a schema, and how it goes into and comes out of an IValue. See conversions.h.
template <class T>
struct Conversion;

}  // namespace modelrun::libtorch

namespace c10 {

template <class Key, class Mapped>
class Dict;

namespace ivalue {
class Object;
class Tuple;
}  // namespace ivalue

/// Anything that a model can take or return. Programs keep references into its containers, and ask empty ones for
/// their types, so the containers are this layer's own, and are converted where they enter or leave a model.
struct MODELRUN_API IValue {
  IValue() = default;
  IValue(std::nullopt_t /*none*/) {}
  IValue(at::Tensor tensor) : tag_(Tag::Tensor), tensor_(std::move(tensor)) {}
  template <class T>
  IValue(T number)
    requires std::is_arithmetic_v<T>
      : plain_(number) {}
  IValue(const Scalar& number) : plain_(number.native()) {}
  IValue(std::complex<double> number) : plain_(number) {}
  IValue(std::string text) : plain_(std::move(text)) {}
  IValue(std::string_view text) : plain_(text) {}
  IValue(const char* text) : plain_(text) {}
  IValue(ScalarType type) : plain_(static_cast<int64_t>(type)) {}
  IValue(MemoryFormat format) : plain_(static_cast<int64_t>(format)) {}
  IValue(Device device) : plain_(device.native()) {}
  IValue(intrusive_ptr<ivalue::Tuple> tuple);
  IValue(const intrusive_ptr<ivalue::Object>& object);
  /// A List or a Dict, which is shared. Or a copy of a vector, an array, a map, a tuple or an optional.
  template <class T>
  IValue(const T& container)
    requires requires { modelrun::libtorch::Conversion<T>::box(container); }
      : IValue(modelrun::libtorch::Conversion<T>::box(container)) {}
  explicit IValue(intrusive_ptr<modelrun::libtorch::ListState> list);
  explicit IValue(intrusive_ptr<modelrun::libtorch::DictState> dict);
  IValue(const torch::jit::Module& module);

  /// `declared` gives the types of empty containers.
  static IValue from_native(const modelrun::Value& value, const modelrun::Type& declared = {});
  /// The value for modelrun's own API. Tensors are shared, and containers are copied.
  modelrun::Value native() const;
  /// Takes over what was changed in the containers of `sent`, which native() gave.
  void take_changes(const modelrun::Value& sent) const;

  bool isNone() const { return is(modelrun::Value::Kind::None); }
  bool isBool() const { return is(modelrun::Value::Kind::Bool); }
  bool isInt() const { return is(modelrun::Value::Kind::Int); }
  bool isDouble() const { return is(modelrun::Value::Kind::Float); }
  bool isComplexDouble() const { return is(modelrun::Value::Kind::Complex); }
  bool isScalar() const { return plain_.is_scalar(); }
  bool isString() const { return plain_.is_string(); }
  bool isDevice() const { return plain_.is_device(); }
  bool isObject() const { return plain_.is_object(); }
  bool isModule() const { return tag_ == Tag::Module; }
  bool isTensor() const { return tag_ == Tag::Tensor; }
  bool isTuple() const { return tag_ == Tag::Tuple; }
  bool isList() const { return tag_ == Tag::List; }
  bool isGenericDict() const { return tag_ == Tag::Dict; }
  bool isTensorList() const { return is_list_of(TypeKind::TensorType); }
  bool isBoolList() const { return is_list_of(TypeKind::BoolType); }
  bool isIntList() const { return is_list_of(TypeKind::IntType); }
  bool isDoubleList() const { return is_list_of(TypeKind::FloatType); }
  std::string tagKind() const;
  TypePtr type() const;

  // These throw for a value of another kind.
  bool toBool() const;
  int64_t toInt() const;
  double toDouble() const;
  std::complex<double> toComplexDouble() const;
  Scalar toScalar() const;
  ScalarType toScalarType() const { return static_cast<ScalarType>(toInt()); }
  MemoryFormat toMemoryFormat() const { return static_cast<MemoryFormat>(toInt()); }
  Device toDevice() const;
  const std::string& toStringRef() const;
  std::string_view toStringView() const { return toStringRef(); }
  /// What toString() returns: `value.toString()->string()`.
  struct String {
    const String* operator->() const { return this; }
    const std::string& operator*() const { return string(); }
    const std::string& string() const { return text.to_string(); }
    std::string_view string_view() const { return string(); }

    modelrun::Value text;
  };
  String toString() const;
  const at::Tensor& toTensor() const&;
  at::Tensor& toTensor() & { return const_cast<at::Tensor&>(std::as_const(*this).toTensor()); }
  at::Tensor toTensor() && { return toTensor(); }
  intrusive_ptr<ivalue::Tuple> toTuple() const;
  ivalue::Tuple& toTupleRef() const;
  intrusive_ptr<ivalue::Object> toObject() const;
  torch::jit::Module toModule() const;
  List<IValue> toList() const;
  ArrayRef<IValue> toListRef() const;
  List<at::Tensor> toTensorList() const;
  List<bool> toBoolList() const;
  List<int64_t> toIntList() const;
  List<double> toDoubleList() const;
  std::vector<at::Tensor> toTensorVector() const;
  std::vector<int64_t> toIntVector() const;
  std::vector<double> toDoubleVector() const;
  DimVector toDimVector() const { return DimVector(toIntVector()); }
  Dict<IValue, IValue> toGenericDict() const;

  template <class T>
  T to() const {
    return T(modelrun::libtorch::Conversion<T>::unbox(*this));
  }
  template <class T>
  std::optional<T> toOptional() const {
    return to<std::optional<T>>();
  }

  /// Throw unless the value is a container of these types. Any matches all.
  intrusive_ptr<modelrun::libtorch::ListState> list_state(const modelrun::Type& element = {}) const;
  intrusive_ptr<modelrun::libtorch::DictState> dict_state(const modelrun::Type& key = {},
                                                          const modelrun::Type& mapped = {}) const;

 private:
  enum class Tag : uint8_t { Plain, Tensor, Tuple, List, Dict, Module };

  bool is(modelrun::Value::Kind kind) const { return tag_ == Tag::Plain && plain_.kind() == kind; }
  bool is_list_of(TypeKind kind) const;
  const IValue& expect(bool holds, const char* kind) const;

  Tag tag_ = Tag::Plain;
  modelrun::Value plain_;
  at::Tensor tensor_;
  modelrun::Ref<modelrun::RefCounted> shared_;
};

MODELRUN_API std::ostream& operator<<(std::ostream& stream, const IValue& value);

namespace ivalue {

struct TupleElements : modelrun::CachedVector<IValue> {
  using modelrun::CachedVector<IValue>::vector;

  std::vector<IValue> vec() const { return {begin(), end()}; }
  operator std::vector<IValue>() const { return vec(); }
  ArrayRef<IValue> asArrayRef() const { return {data(), size()}; }
};

class MODELRUN_API Tuple final : public modelrun::RefCounted {
 public:
  explicit Tuple(TupleElements elements, modelrun::Type named_type = {});
  ~Tuple() override;

  static intrusive_ptr<Tuple> create(ArrayRef<IValue> elements);
  static intrusive_ptr<Tuple> create(std::initializer_list<IValue> elements) { return create(ArrayRef(elements)); }
  static intrusive_ptr<Tuple> create(const std::vector<IValue>& elements) { return create(ArrayRef<IValue>(elements)); }
  static intrusive_ptr<Tuple> create(const TupleElements& elements) { return create(elements.asArrayRef()); }
  template <class... T>
  static intrusive_ptr<Tuple> create(const T&... elements) {
    return create(std::initializer_list<IValue>{IValue(elements)...});
  }

  const TupleElements& elements() const { return elements_; }
  size_t size() const { return elements_.size(); }
  /// Any, unless the tuple is a named one.
  const modelrun::Type& named_type() const { return named_type_; }

 private:
  TupleElements elements_;
  modelrun::Type named_type_;
};

/// An instance of a script class, to read.
class MODELRUN_API Object final : public modelrun::RefCounted {
 public:
  explicit Object(modelrun::Value native) : native_(std::move(native)) {}

  std::string name() const;
  IValue getAttr(const std::string& name) const;
  const modelrun::Value& native() const { return native_; }

 private:
  modelrun::Value native_;
};

}  // namespace ivalue
}  // namespace c10
