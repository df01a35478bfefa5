#pragma once

#include <modelrun/libtorch/array_ref.h>
#include <modelrun/scalar.h>

namespace modelrun::libtorch {

/// A 16-bit float whose arithmetic, among its own kind and with integers, rounds back to 16 bits.
template <class Storage>
struct ShortFloat {
  ShortFloat() = default;
  ShortFloat(float value) : x(Storage(value).bits) {}
  operator float() const { return std::bit_cast<Storage>(x); }

  uint16_t x;
};

#define MODELRUN_SHORT_ARITHMETIC(symbol)                                                                           \
  template <class Storage>                                                                                          \
  ShortFloat<Storage> operator symbol(ShortFloat<Storage> a, ShortFloat<Storage> b) {                               \
    return float(a) symbol float(b);                                                                                \
  }                                                                                                                 \
  template <class Storage>                                                                                          \
  ShortFloat<Storage> operator symbol(ShortFloat<Storage> a, std::integral auto b) {                                \
    return a symbol ShortFloat<Storage>(b);                                                                         \
  }                                                                                                                 \
  template <class Storage>                                                                                          \
  ShortFloat<Storage> operator symbol(std::integral auto a, ShortFloat<Storage> b) {                                \
    return ShortFloat<Storage>(a) symbol b;                                                                         \
  }                                                                                                                 \
  template <class Storage>                                                                                          \
  ShortFloat<Storage>& operator symbol## = (ShortFloat<Storage> & a, std::type_identity_t<ShortFloat<Storage>> b) { \
    return a = a symbol b;                                                                                          \
  }
MODELRUN_SHORT_ARITHMETIC(+)
MODELRUN_SHORT_ARITHMETIC(-)
MODELRUN_SHORT_ARITHMETIC(*)
MODELRUN_SHORT_ARITHMETIC(/)
#undef MODELRUN_SHORT_ARITHMETIC

/// modelrun's element type for one of libtorch's.
template <class T>
struct Element {
  using type = std::conditional_t<std::is_same_v<T, long long>, int64_t, T>;
};
template <class Storage>
struct Element<ShortFloat<Storage>> {
  using type = Storage;
};

}  // namespace modelrun::libtorch

/// Each dtype that modelrun has: its C++ type, its name, its code, and how TypeMeta names it.
#define MODELRUN_SCALAR_TYPES(X)                                     \
  X(uint8_t, Byte, 0, "unsigned char")                               \
  X(int8_t, Char, 1, "signed char")                                  \
  X(int16_t, Short, 2, "short int")                                  \
  X(int32_t, Int, 3, "int")                                          \
  X(int64_t, Long, 4, "long int")                                    \
  X(::c10::Half, Half, 5, "c10::Half")                               \
  X(float, Float, 6, "float")                                        \
  X(double, Double, 7, "double")                                     \
  X(std::complex<float>, ComplexFloat, 9, "c10::complex<float>")     \
  X(std::complex<double>, ComplexDouble, 10, "c10::complex<double>") \
  X(bool, Bool, 11, "bool")                                          \
  X(::c10::BFloat16, BFloat16, 15, "c10::BFloat16")

namespace c10 {

using Half = modelrun::libtorch::ShortFloat<modelrun::Half>;
using BFloat16 = modelrun::libtorch::ShortFloat<modelrun::BFloat16>;

enum class ScalarType : int8_t {
#define MODELRUN_ENUMERATOR(Type, Name, code, meta_name) Name = (code),
  MODELRUN_SCALAR_TYPES(MODELRUN_ENUMERATOR)
#undef MODELRUN_ENUMERATOR
      Undefined = -1
};

namespace impl {
template <ScalarType Which>
struct ScalarTypeToCPPType;
template <ScalarType Which>
using ScalarTypeToCPPTypeT = typename ScalarTypeToCPPType<Which>::type;
}  // namespace impl

#define MODELRUN_CONSTANT(Type, Name, code, meta_name)    \
  inline constexpr ScalarType k##Name = ScalarType::Name; \
  template <>                                             \
  struct impl::ScalarTypeToCPPType<ScalarType::Name> {    \
    using type = Type;                                    \
  };
MODELRUN_SCALAR_TYPES(MODELRUN_CONSTANT)
#undef MODELRUN_CONSTANT

template <class T>
struct CppTypeToScalarType
    : std::integral_constant<
          ScalarType,
          ScalarType(modelrun::dtype_of<typename modelrun::libtorch::Element<std::remove_const_t<T>>::type>())> {};

MODELRUN_API const char* toString(ScalarType type);
MODELRUN_API std::ostream& operator<<(std::ostream& stream, ScalarType type);
MODELRUN_API size_t elementSize(ScalarType type);
MODELRUN_API ScalarType promoteTypes(ScalarType a, ScalarType b);
constexpr bool isFloatingType(ScalarType type) { return modelrun::is_floating(modelrun::DType(type)); }
constexpr bool isComplexType(ScalarType type) { return modelrun::is_complex(modelrun::DType(type)); }
constexpr bool isIntegralType(ScalarType type, bool include_bool) {
  return modelrun::is_integral(modelrun::DType(type)) || (include_bool && type == kBool);
}

class MODELRUN_API Scalar {
 public:
  Scalar() = default;
  template <class T>
  Scalar(T value)
    requires std::is_arithmetic_v<T>
      : native_(value) {}
  template <class Storage>
  Scalar(modelrun::libtorch::ShortFloat<Storage> value) : native_(static_cast<float>(value)) {}
  template <class T>
  Scalar(std::complex<T> value) : native_(std::complex<double>(value)) {}
  template <std::same_as<modelrun::Scalar> T>
  explicit Scalar(const T& native) : native_(native) {}

  ScalarType type() const { return ScalarType(native_.dtype()); }
  bool isBoolean() const { return native_.is_bool(); }
  bool isIntegral(bool include_bool) const { return native_.is_int() || (include_bool && isBoolean()); }
  bool isFloatingPoint() const { return native_.is_float(); }
  bool isComplex() const { return native_.is_complex(); }

  /// Throws a std::runtime_error if the value does not fit.
  template <class T>
  T to() const {
    native_.check_fits(modelrun::DType(CppTypeToScalarType<T>::value));
    return std::bit_cast<T>(native_.to<typename modelrun::libtorch::Element<T>::type>());
  }
#define MODELRUN_CONVERSION(Type, Name, code, meta_name) \
  template <class T = Type>                              \
  T to##Name() const {                                   \
    return to<T>();                                      \
  }
  MODELRUN_SCALAR_TYPES(MODELRUN_CONVERSION)
#undef MODELRUN_CONVERSION

  const modelrun::Scalar& native() const { return native_; }

 private:
  modelrun::Scalar native_;
};

MODELRUN_API std::ostream& operator<<(std::ostream& stream, const Scalar& scalar);

}  // namespace c10

namespace caffe2 {

/// What Tensor::dtype() returns.
class MODELRUN_API TypeMeta {
 public:
  constexpr TypeMeta() = default;
  static constexpr TypeMeta fromScalarType(c10::ScalarType type) {
    TypeMeta meta;
    meta.type_ = type;
    return meta;
  }
  template <class T>
  static constexpr TypeMeta Make() {
    return fromScalarType(c10::CppTypeToScalarType<T>::value);
  }

  constexpr c10::ScalarType toScalarType() const { return type_; }
  size_t itemsize() const { return c10::elementSize(type_); }
  std::string_view name() const;
  template <class T>
  bool Match() const {
    return *this == Make<T>();
  }
  bool operator==(const TypeMeta&) const = default;
  bool operator==(c10::ScalarType type) const { return type_ == type; }

 private:
  c10::ScalarType type_ = c10::ScalarType::Undefined;
};

MODELRUN_API std::ostream& operator<<(std::ostream& stream, TypeMeta meta);

}  // namespace caffe2

namespace c10 {

constexpr ScalarType typeMetaToScalarType(caffe2::TypeMeta meta) { return meta.toScalarType(); }
constexpr caffe2::TypeMeta scalarTypeToTypeMeta(ScalarType type) { return caffe2::TypeMeta::fromScalarType(type); }
constexpr caffe2::TypeMeta get_default_dtype() { return scalarTypeToTypeMeta(kFloat); }
constexpr ScalarType get_default_dtype_as_scalartype() { return kFloat; }

}  // namespace c10

/// Each of these calls its last argument, a lambda, with `scalar_t` as the element type.
#define AT_DISPATCH_CASE(Which, ...)                                            \
  case Which: {                                                                 \
    using scalar_t [[maybe_unused]] = ::c10::impl::ScalarTypeToCPPTypeT<Which>; \
    return __VA_ARGS__();                                                       \
  }
#define AT_DISPATCH_SWITCH(type, name, ...)                                    \
  [&] {                                                                        \
    switch (const ::c10::ScalarType dispatched_type = (type)) {                \
      __VA_ARGS__                                                              \
      default:                                                                 \
        AT_ERROR('"', name, "\" not implemented for '", dispatched_type, "'"); \
    }                                                                          \
  }()
#define AT_DISPATCH_CASE_FLOATING_TYPES(...) \
  AT_DISPATCH_CASE(::c10::kDouble, __VA_ARGS__) AT_DISPATCH_CASE(::c10::kFloat, __VA_ARGS__)
#define AT_DISPATCH_CASE_INTEGRAL_TYPES(...)   \
  AT_DISPATCH_CASE(::c10::kByte, __VA_ARGS__)  \
  AT_DISPATCH_CASE(::c10::kChar, __VA_ARGS__)  \
  AT_DISPATCH_CASE(::c10::kShort, __VA_ARGS__) \
  AT_DISPATCH_CASE(::c10::kInt, __VA_ARGS__) AT_DISPATCH_CASE(::c10::kLong, __VA_ARGS__)
#define AT_DISPATCH_CASE_ALL_TYPES(...) \
  AT_DISPATCH_CASE_FLOATING_TYPES(__VA_ARGS__) AT_DISPATCH_CASE_INTEGRAL_TYPES(__VA_ARGS__)

#define AT_DISPATCH_INTEGRAL_TYPES(type, name, ...) \
  AT_DISPATCH_SWITCH(type, name, AT_DISPATCH_CASE_INTEGRAL_TYPES(__VA_ARGS__))
#define AT_DISPATCH_FLOATING_TYPES(type, name, ...) \
  AT_DISPATCH_SWITCH(type, name, AT_DISPATCH_CASE_FLOATING_TYPES(__VA_ARGS__))
#define AT_DISPATCH_FLOATING_TYPES_AND(A, type, name, ...) \
  AT_DISPATCH_SWITCH(type, name, AT_DISPATCH_CASE_FLOATING_TYPES(__VA_ARGS__) AT_DISPATCH_CASE(A, __VA_ARGS__))
#define AT_DISPATCH_FLOATING_TYPES_AND2(A, B, type, name, ...)                                     \
  AT_DISPATCH_SWITCH(type, name,                                                                   \
                     AT_DISPATCH_CASE_FLOATING_TYPES(__VA_ARGS__) AT_DISPATCH_CASE(A, __VA_ARGS__) \
                         AT_DISPATCH_CASE(B, __VA_ARGS__))
#define AT_DISPATCH_FLOATING_TYPES_AND_HALF(...) AT_DISPATCH_FLOATING_TYPES_AND(::c10::kHalf, __VA_ARGS__)
#define AT_DISPATCH_ALL_TYPES(type, name, ...) AT_DISPATCH_SWITCH(type, name, AT_DISPATCH_CASE_ALL_TYPES(__VA_ARGS__))
#define AT_DISPATCH_ALL_TYPES_AND(A, type, name, ...) \
  AT_DISPATCH_SWITCH(type, name, AT_DISPATCH_CASE_ALL_TYPES(__VA_ARGS__) AT_DISPATCH_CASE(A, __VA_ARGS__))
#define AT_DISPATCH_ALL_TYPES_AND2(A, B, type, name, ...)                                     \
  AT_DISPATCH_SWITCH(type, name,                                                              \
                     AT_DISPATCH_CASE_ALL_TYPES(__VA_ARGS__) AT_DISPATCH_CASE(A, __VA_ARGS__) \
                         AT_DISPATCH_CASE(B, __VA_ARGS__))
