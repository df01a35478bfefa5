#pragma once

#include <modelrun/call.h>

#include <tuple>

namespace modelrun {

namespace detail {

MODELRUN_API int unbox_int32(const Value& value);

/// How a C++ type appears in a schema, and how it is read from a Value.
template <class T>
struct Boxing;

#define MODELRUN_BOXING(CppType, Kind, Expression)                         \
  template <>                                                              \
  struct Boxing<CppType> {                                                 \
    static Type type() { return TypeKind::Kind; }                          \
    static decltype(auto) unbox(const Value& value) { return Expression; } \
  }
MODELRUN_BOXING(Value, Any, (value));
MODELRUN_BOXING(Tensor, Tensor, value.to_tensor());
MODELRUN_BOXING(bool, Bool, value.to_bool());
MODELRUN_BOXING(int, Int, unbox_int32(value));
MODELRUN_BOXING(int64_t, Int, value.to_int());
MODELRUN_BOXING(long long, Int, static_cast<long long>(value.to_int()));
MODELRUN_BOXING(float, Float, static_cast<float>(value.to_double()));
MODELRUN_BOXING(double, Float, value.to_double());
MODELRUN_BOXING(std::complex<double>, Complex, value.to_complex());
MODELRUN_BOXING(Scalar, Number, value.to_scalar());
MODELRUN_BOXING(DType, Int, value.to_dtype());
MODELRUN_BOXING(Device, Device, value.to_device());
MODELRUN_BOXING(std::string, String, value.to_string());
MODELRUN_BOXING(std::string_view, String, value.to_string());
#undef MODELRUN_BOXING

template <>
struct Boxing<Shape> {
  static Type type() { return Type::list(TypeKind::Int); }
  static Shape unbox(const Value& value) { return value.to_shape(); }
};

template <class T>
struct Boxing<std::optional<T>> {
  static Type type() { return Type::optional(Boxing<T>::type()); }
  static std::optional<T> unbox(const Value& value) {
    if (value.is_none()) return std::nullopt;
    return T(Boxing<T>::unbox(value));
  }
};

template <class T, class Allocator>
struct Boxing<std::vector<T, Allocator>> {
  static Type type() { return Type::list(Boxing<T>::type()); }
  static std::vector<T, Allocator> unbox(const Value& value) {
    std::vector<T, Allocator> result;
    const std::span<const Value> items = value.items();
    result.reserve(items.size());
    for (const Value& item : items) result.push_back(T(Boxing<T>::unbox(item)));
    return result;
  }
};

using TypeOf = Type (*)();

/// The C++ side of a kernel, as null-terminated arrays. Plain data, so that it costs a registration no code.
struct Signature {
  const TypeOf* arguments;
  const TypeOf* results;
};

template <class... T>
inline constexpr TypeOf kTypesOf[] = {&Boxing<std::remove_cvref_t<T>>::type..., nullptr};

template <class Result>
struct Returning {
  static constexpr const TypeOf* kTypes = kTypesOf<Result>;
  static void store(Call call, Result result) { call.result() = Value(std::move(result)); }  // NOLINT(performance-*)
};

template <>
struct Returning<void> {
  static constexpr const TypeOf* kTypes = kTypesOf<>;
};

template <class... T>
struct Returning<std::tuple<T...>> {
  static constexpr const TypeOf* kTypes = kTypesOf<T...>;
  static void store(Call call, std::tuple<T...> results) {
    size_t index = 0;
    std::apply([&](T&... each) { ((call.result(index++) = Value(std::move(each))), ...); }, results);
  }
};

template <class Function>
struct Adapter : Adapter<decltype(&Function::operator())> {};

template <class Result, class Closure, class... Args>
struct Adapter<Result (Closure::*)(Args...) const> : Adapter<Result (*)(Args...)> {};

template <class Result, class Closure, class... Args>
struct Adapter<Result (Closure::*)(Args...) const noexcept> : Adapter<Result (*)(Args...)> {};

template <class Result, class... Args>
struct Adapter<Result (*)(Args...) noexcept> : Adapter<Result (*)(Args...)> {};

template <class Result, class... Args>
struct Adapter<Result (*)(Args...)> {
  using Results = Returning<std::remove_cvref_t<Result>>;
  static constexpr Signature kSignature{kTypesOf<Args...>, Results::kTypes};
  static constexpr const Signature* signature() { return &kSignature; }

  template <class Function>
  static void invoke(const Function& function, Call call) {
    [&]<size_t... I>(std::index_sequence<I...>) {
      if constexpr (std::is_void_v<Result>) {
        function(Boxing<std::remove_cvref_t<Args>>::unbox(call[I])...);
      } else {
        Results::store(call, function(Boxing<std::remove_cvref_t<Args>>::unbox(call[I])...));
      }
    }(std::index_sequence_for<Args...>());
  }
};

template <>
struct Adapter<void (*)(Call)> {
  static constexpr const Signature* signature() { return nullptr; }
  template <class Function>
  static void invoke(const Function& function, Call call) {
    function(call);
  }
};

}  // namespace detail

/// A C++ function as the VM calls it. Kernels run on many threads at once.
///
/// The function either takes a Call and does its own boxing, or has one parameter for each argument of the schema,
/// by value or const reference: Tensor, bool, int, int64_t, float, double, Scalar, DType, Device, std::string,
/// Shape, Value, or a std::optional or std::vector of those. It returns one of the same, void, or a std::tuple.
class MODELRUN_API Kernel {
 public:
  using Entry = void (*)(const void* closure, Call call);

  Kernel() = default;
  template <class Function>
  Kernel(Function function)
    requires(!std::is_same_v<Function, Kernel>)
      : signature_(detail::Adapter<Function>::signature()) {
    using Adapter = detail::Adapter<Function>;
    if constexpr (std::is_empty_v<Function> && std::is_default_constructible_v<Function>) {
      entry_ = [](const void* /*closure*/, Call call) { Adapter::invoke(Function(), call); };
    } else {
      own(new Function(std::move(function)), [](const void* closure) { delete static_cast<const Function*>(closure); });
      entry_ = [](const void* closure, Call call) { Adapter::invoke(*static_cast<const Function*>(closure), call); };
    }
  }
  Kernel(const Kernel& other);
  Kernel& operator=(const Kernel& other);
  ~Kernel();

  explicit operator bool() const { return entry_ != nullptr; }
  void operator()(Call call) const { entry_(closure_.get(), call); }
  Entry entry() const { return entry_; }
  const void* closure() const { return closure_.get(); }
  /// Null for a function that takes a Call.
  const detail::Signature* signature() const { return signature_; }

 private:
  void own(const void* closure, void (*deleter)(const void*));

  Entry entry_ = nullptr;
  std::shared_ptr<const void> closure_;
  const detail::Signature* signature_ = nullptr;
};

}  // namespace modelrun
