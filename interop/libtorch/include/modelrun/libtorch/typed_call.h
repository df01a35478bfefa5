#pragma once

#include <modelrun/libtorch/tensor_options.h>
#include <modelrun/random.h>
#include <modelrun/typed/parameters.h>

namespace c10 {
template <class T>
class List;
}

namespace at {

class Tensor;
using TensorList = ArrayRef<Tensor>;

/// A stream of random numbers. Copies share it.
class Generator {
 public:
  explicit Generator(modelrun::Value native) : native_(std::move(native)) {}
  const modelrun::Value& native() const { return native_; }

 private:
  modelrun::Value native_;
};

/// What the generated functions are made of: modelrun's typed call, with libtorch's types.
namespace detail {

inline Generator createCPUGenerator(uint64_t seed) { return Generator(modelrun::make_generator(seed)); }

using modelrun::detail::LazyOperator;

class MODELRUN_API TypedCall {
 public:
  explicit TypedCall(LazyOperator& op) : native_(op) {}

  template <class T>
  void push(const T& plain) {
    native_.push(plain);
  }
  template <class T>
  void push(const std::optional<T>& value) {
    value ? push(*value) : push(std::nullopt);
  }
  void push(OptionalIntArrayRef value) { value ? push(*value) : push(std::nullopt); }
  void push(const Scalar& value) { push(value.native()); }
  void push(ScalarType value) { push(static_cast<int64_t>(value)); }
  void push(Layout value) { push(static_cast<int64_t>(value)); }
  void push(MemoryFormat value) { push(static_cast<int64_t>(value)); }
  void push(Device value) { push(value.native()); }
  void push(const Generator& value) { push(modelrun::GeneratorRef(value.native())); }
  void push(IntArrayRef value);
  void push(ArrayRef<double> value);
  void push(const Tensor& value);
  void push(TensorList value);
  void push(const List<std::optional<Tensor>>& value);

  void run();

  template <class T>
  void take(T& plain) {
    native_.take(plain);
  }
  template <class... T>
  void take(std::tuple<T...>& results) {
    std::apply([this](T&... each) { (take(each), ...); }, results);
  }
  void take(Scalar& result);
  void take(ScalarType& result);
  void take(Tensor& result);
  void take(std::vector<Tensor>& result);

 private:
  template <class T>
  T taken() {
    T result{};
    native_.take(result);
    return result;
  }

  modelrun::detail::TypedCall native_;
};

template <class Result, class Lazy, class... Args>
Result call_typed(LazyOperator& op, const Args&... args) {
  return modelrun::detail::make_call<TypedCall, Result>(op, args...);
}

/// A factory's result, requiring a gradient if the options ask for it.
MODELRUN_API Tensor finish(Tensor result, const TensorOptions& options);
/// The format that is named either among the options or beside them.
MODELRUN_API std::optional<MemoryFormat> either(const TensorOptions& options, std::optional<MemoryFormat> format);

}  // namespace detail
}  // namespace at
