#pragma once

#include <modelrun/device.h>
#include <modelrun/scalar.h>
#include <modelrun/shape.h>

#include <array>
#include <optional>
#include <tuple>

/// The parameter types of the typed functions, and how those call their operators. Tensor's methods need all this
/// before Tensor and Value are defined.
namespace modelrun {

class Index;
class Indexed;
class Operator;
class Tensor;
class Value;
enum class MemoryFormat : uint8_t;
template <class T, size_t Rank>
class Accessor;

template <class T>
concept Integer = std::integral<T> && !std::same_as<T, bool>;

/// A list of ints, for which one int may stand.
class Ints : public Shape {
 public:
  using Shape::Shape;
  Ints() = default;
  Ints(const Shape& values) : Shape(values) {}
  Ints(Integer auto value) : Shape{static_cast<int64_t>(value)} {}
};

/// Ints, or None.
struct OptionalInts {
  OptionalInts() = default;
  OptionalInts(std::nullopt_t /*none*/) {}
  OptionalInts(std::initializer_list<int64_t> given) : values(Shape(given)) {}
  template <std::convertible_to<Ints> T>
  OptionalInts(const T& given) : values(Ints(given)) {}

  std::optional<Shape> values;
};

/// Borrows a braced list, a vector or an array of tensors for the length of a call.
class Tensors {
 public:
  Tensors() = default;
  Tensors(const std::initializer_list<Tensor>& items) : first_(std::data(items)), count_(items.size()) {}
  template <class Container>
  Tensors(const Container& items)
    requires std::convertible_to<decltype(std::data(items)), const Tensor*>
      : first_(std::data(items)), count_(std::size(items)) {}

  const Tensor* data() const { return first_; }
  size_t size() const { return count_; }

 private:
  const Tensor* first_ = nullptr;
  size_t count_ = 0;
};

/// Borrows what make_generator() returned. By default, the process's generator.
struct GeneratorRef {
  GeneratorRef() = default;
  template <std::same_as<Value> T>
  GeneratorRef(const T& generator) : value(&generator) {}

  const Value* value = nullptr;
};

namespace detail {

/// An operator that is looked up on first use, and then reached without a lock.
class MODELRUN_API LazyOperator {
 public:
  constexpr LazyOperator(const char* full_name) : full_name_(full_name) {}
  const Operator& get();

 private:
  const char* full_name_;
  std::atomic<const Operator*> found_{nullptr};
};

/// One call of an operator: push() each argument, run(), and then take() each result.
class MODELRUN_API TypedCall {
 public:
  explicit TypedCall(LazyOperator& op);
  TypedCall(const TypedCall&) = delete;
  TypedCall& operator=(const TypedCall&) = delete;
  ~TypedCall();

  void push(std::nullopt_t none);
  void push(bool value);
  void push(int64_t value);
  void push(double value);
  void push(const Scalar& value);
  void push(DType value);
  void push(Device value);
  void push(std::string_view value);
  void push(const Shape& value);
  void push(const std::vector<double>& value);
  void push(const Tensor& value);
  void push(Tensors value);
  void push(GeneratorRef value);
  void push(MemoryFormat value) { push(static_cast<int64_t>(value)); }
  void push(const OptionalInts& value) { push(value.values); }
  void push(const Ints& value) { push(static_cast<const Shape&>(value)); }
  template <class T>
  void push(const std::optional<T>& value) {
    value ? push(*value) : push(std::nullopt);
  }

  void run();

  void take(bool& result);
  void take(int64_t& result);
  void take(double& result);
  void take(Scalar& result);
  void take(DType& result);
  void take(Tensor& result);
  void take(std::vector<Tensor>& result);
  template <class... T>
  void take(std::tuple<T...>& results) {
    std::apply([this](T&... each) { (take(each), ...); }, results);
  }

 private:
  const Operator& op_;
  CachedVector<Value> values_;
  size_t taken_ = 0;
};

MODELRUN_API std::string tensor_text(const Tensor& tensor);

template <class Call, class Result, class... Args>
Result make_call(LazyOperator& op, const Args&... args) {
  Call call(op);
  (call.push(args), ...);
  call.run();
  if constexpr (!std::is_void_v<Result>) {
    Result result{};
    call.take(result);
    return result;
  }
}

/// `Lazy` only makes the callers' bodies dependent, so that a program compiles none but those that it uses.
template <class Result, class Lazy, class... Args>
Result call_typed(LazyOperator& op, const Args&... args) {
  return make_call<TypedCall, Result>(op, args...);
}

}  // namespace detail
}  // namespace modelrun
