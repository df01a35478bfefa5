#pragma once

#include <modelrun/tensor.h>
#include <modelrun/type.h>

#include <cstring>

namespace modelrun {

class Callable;
class Dict;
class List;
class Object;
class Tuple;

/// Anything that a model can take, hold or return, with Python's semantics: lists, dicts, objects and tensors
/// are shared by the copies of a Value. The to_...() accessors throw when the value is of another kind.
class MODELRUN_API Value {
 public:
  /// The kinds from Tensor onwards hold a reference.
  enum class Kind : uint8_t {
    None,
    Bool,
    Int,
    Float,
    Device,
    Tensor,
    Complex,
    String,
    List,
    Tuple,
    Dict,
    Object,
    Function,
    Opaque
  };

  Value() {}
  Value(std::nullopt_t /*none*/) {}
  template <std::integral T>
  Value(T value) : kind_(std::is_same_v<T, bool> ? Kind::Bool : Kind::Int), int_(static_cast<int64_t>(value)) {}
  Value(double value) : kind_(Kind::Float), float_(value) {}
  Value(std::complex<double> value);
  Value(const Scalar& value);
  /// Programs hold a dtype as its int code.
  Value(DType dtype) : Value(static_cast<int64_t>(dtype)) {}
  Value(Device device) : kind_(Kind::Device), device_(device) {}
  Value(std::string text);
  Value(std::string_view text) : Value(std::string(text)) {}
  Value(const char* text) : Value(std::string(text)) {}
  Value(Tensor tensor) {
    if (!tensor.defined()) return;
    kind_ = Kind::Tensor;
    new (&tensor_) Tensor(std::move(tensor));
  }
  Value(Ref<List> list);
  Value(Ref<Tuple> tuple);
  Value(Ref<Dict> dict);
  Value(Ref<Object> object);
  Value(Ref<Callable> function);
  /// A list of ints.
  Value(const Shape& ints);
  /// A new list.
  template <class T, class Allocator>
  Value(const std::vector<T, Allocator>& items) : Value(list(CachedVector<Value>(items.begin(), items.end()))) {}
  template <class T>
  Value(const std::optional<T>& maybe) : Value(maybe ? Value(*maybe) : Value()) {}

  static Value list(CachedVector<Value> items = {});
  static Value tuple(CachedVector<Value> items);
  /// A new dict, in the order given.
  static Value dict(const std::vector<std::pair<Value, Value>>& entries = {});
  /// A C++ object that passes between operators, such as a random generator or a packed weight.
  static Value opaque(Ref<RefCounted> payload);

  Value(const Value& other) noexcept {
    copy_bits(other);
    if (holds_reference()) reference()->retain();
  }
  Value(Value&& other) noexcept {
    copy_bits(other);
    other.kind_ = Kind::None;
  }
  Value& operator=(Value other) noexcept {
    const RefCounted* old = holds_reference() ? reference() : nullptr;
    copy_bits(other);
    other.kind_ = Kind::None;
    if (old != nullptr) old->release();
    return *this;
  }
  ~Value() {
    if (holds_reference()) reference()->release();
  }

  Kind kind() const { return kind_; }
  bool is_none() const { return kind_ == Kind::None; }
  bool is_bool() const { return kind_ == Kind::Bool; }
  bool is_int() const { return kind_ == Kind::Int; }
  bool is_double() const { return kind_ == Kind::Float; }
  bool is_complex() const { return kind_ == Kind::Complex; }
  bool is_scalar() const { return is_bool() || is_int() || is_double() || is_complex(); }
  bool is_device() const { return kind_ == Kind::Device; }
  bool is_string() const { return kind_ == Kind::String; }
  bool is_tensor() const { return kind_ == Kind::Tensor; }
  bool is_list() const { return kind_ == Kind::List; }
  bool is_tuple() const { return kind_ == Kind::Tuple; }
  bool is_dict() const { return kind_ == Kind::Dict; }
  bool is_object() const { return kind_ == Kind::Object; }
  bool is_function() const { return kind_ == Kind::Function; }
  bool is_opaque() const { return kind_ == Kind::Opaque; }

  bool to_bool() const {
    expect(Kind::Bool);
    return int_ != 0;
  }
  /// Also takes a bool, as Python does.
  int64_t to_int() const {
    if (!is_bool()) expect(Kind::Int);
    return int_;
  }
  /// Also takes an int or a bool.
  double to_double() const { return is_double() ? float_ : int_as_double(); }
  /// Takes any number.
  std::complex<double> to_complex() const;
  Scalar to_scalar() const;
  DType to_dtype() const { return dtype_from_code(to_int()); }
  /// Also takes a device's name.
  Device to_device() const;
  const std::string& to_string() const;
  const Tensor& to_tensor() const& {
    expect(Kind::Tensor);
    return tensor_;
  }
  Tensor to_tensor() && { return to_tensor(); }
  /// Takes a list or tuple of ints, or one int.
  Shape to_shape() const;
  List& to_list() const;
  const Tuple& to_tuple() const;
  /// The items of a list or a tuple.
  std::span<const Value> items() const;
  Dict& to_dict() const;
  Object& to_object() const;
  const Callable& to_function() const;
  template <class T>
  T& to_opaque() const {
    expect(Kind::Opaque);
    T* payload = dynamic_cast<T*>(reference());
    if (payload == nullptr) fail_foreign_opaque();
    return *payload;
  }

  /// What the value points to, for telling objects apart. Null for None, bool, int, float and Device.
  const RefCounted* identity() const { return holds_reference() ? reference() : nullptr; }
  /// As Python's repr(), with tensors abbreviated to their dtype and sizes.
  std::string repr() const;

 private:
  Value(Kind kind, RefCounted* adopted);

  bool holds_reference() const { return kind_ >= Kind::Tensor; }
  // A Tensor is one pointer to a RefCounted, so every payload moves as eight plain bytes.
  RefCounted* reference() const {
    RefCounted* target = nullptr;
    std::memcpy(static_cast<void*>(&target), &int_, sizeof(int_));
    return target;
  }
  void copy_bits(const Value& other) {
    kind_ = other.kind_;
    std::memcpy(&int_, &other.int_, sizeof(int_));
  }
  void expect(Kind kind) const {
    if (kind_ != kind) [[unlikely]]
      fail_kind(kind);
  }
  double int_as_double() const;
  [[noreturn]] void fail_kind(Kind expected) const;
  [[noreturn]] static void fail_foreign_opaque();

  Kind kind_ = Kind::None;
  union {
    int64_t int_ = 0;
    double float_;
    Device device_;
    Tensor tensor_;
    RefCounted* reference_;
  };
};

using ValueList = CachedVector<Value>;

/// Python's `==`, except that tensors, objects and functions are compared by identity, and enums by value.
MODELRUN_API bool values_equal(const Value& a, const Value& b);

}  // namespace modelrun
