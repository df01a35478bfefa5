#pragma once

#include <modelrun/libtorch/container_state.h>

#include <array>
#include <unordered_map>

/// A Conversion<T> has type(), unbox(), and box() unless IValue has a constructor of its own for T. Where T only
/// borrows, unbox() returns what owns the items.
namespace modelrun::libtorch {

#define MODELRUN_CONVERSION(CppType, Kind, Expression)                           \
  template <>                                                                    \
  struct Conversion<CppType> {                                                   \
    static Type type() { return TypeKind::Kind; }                                \
    static decltype(auto) unbox(const c10::IValue& value) { return Expression; } \
  }
MODELRUN_CONVERSION(c10::IValue, Any, (value));
MODELRUN_CONVERSION(at::Tensor, Tensor, value.toTensor());
MODELRUN_CONVERSION(bool, Bool, value.toBool());
MODELRUN_CONVERSION(std::complex<double>, Complex, value.toComplexDouble());
MODELRUN_CONVERSION(c10::Scalar, Number, value.toScalar());
MODELRUN_CONVERSION(c10::ScalarType, Int, value.toScalarType());
MODELRUN_CONVERSION(c10::MemoryFormat, Int, value.toMemoryFormat());
MODELRUN_CONVERSION(c10::Device, Device, value.toDevice());
MODELRUN_CONVERSION(std::string, String, value.toStringRef());
MODELRUN_CONVERSION(std::string_view, String, value.toStringView());
MODELRUN_CONVERSION(Ref<c10::ivalue::Tuple>, Any, value.toTuple());
#undef MODELRUN_CONVERSION

template <std::integral T>
struct Conversion<T> {
  static Type type() { return TypeKind::Int; }
  static T unbox(const c10::IValue& value) { return static_cast<T>(value.toInt()); }
};

template <std::floating_point T>
struct Conversion<T> {
  static Type type() { return TypeKind::Float; }
  static T unbox(const c10::IValue& value) { return static_cast<T>(value.toDouble()); }
};

/// What unbox() returns, as a value.
template <class T>
using Unboxed = std::remove_cvref_t<decltype(Conversion<T>::unbox(std::declval<const c10::IValue&>()))>;

template <class T>
struct Conversion<std::optional<T>> {
  static Type type() { return Type::optional(Conversion<T>::type()); }
  static c10::IValue box(const std::optional<T>& maybe) { return maybe ? c10::IValue(*maybe) : c10::IValue(); }
  static std::optional<Unboxed<T>> unbox(const c10::IValue& value) {
    return value.isNone() ? std::nullopt : std::optional<Unboxed<T>>(Conversion<T>::unbox(value));
  }
};

template <class T>
struct Conversion<c10::OptionalArrayRef<T>> : Conversion<std::optional<c10::ArrayRef<T>>> {};

template <class T>
struct SequenceConversion {
  static Type type() { return Type::list(Conversion<T>::type()); }
  template <class Sequence>
  static c10::IValue box(const Sequence& items)
    requires(!std::is_same_v<T, c10::IValue>)
  {
    Ref<ListState> list = make_ref<ListState>(Conversion<T>::type());
    for (const T& item : items) list->push_back(item);
    return c10::IValue(std::move(list));
  }
  static std::vector<T> unbox(const c10::IValue& value) {
    const c10::ArrayRef<c10::IValue> items = value.toListRef();
    std::vector<T> result;
    result.reserve(items.size());
    for (const c10::IValue& item : items) result.push_back(Conversion<T>::unbox(item));
    return result;
  }
};

template <class T>
struct Conversion<std::vector<T>> : SequenceConversion<T> {};
template <class T>
struct Conversion<c10::ArrayRef<T>> : SequenceConversion<T> {};

template <class T, size_t Count>
struct Conversion<std::array<T, Count>> : SequenceConversion<T> {
  static std::array<T, Count> unbox(const c10::IValue& value) {
    const std::vector<T> items = SequenceConversion<T>::unbox(value);
    TORCH_CHECK(items.size() == Count, "Expected a list of ", Count, " items but got ", items.size());
    std::array<T, Count> result;
    std::copy(items.begin(), items.end(), result.begin());
    return result;
  }
};

template <class... T>
struct Conversion<std::tuple<T...>> {
  static Type type() { return Type::tuple({Conversion<std::remove_cvref_t<T>>::type()...}); }
  static c10::IValue box(const std::tuple<T...>& items) {
    return std::apply([](const auto&... each) { return c10::ivalue::Tuple::create({c10::IValue(each)...}); }, items);
  }
  static auto unbox(const c10::IValue& value) {
    const c10::ivalue::TupleElements& items = value.toTupleRef().elements();
    TORCH_CHECK(items.size() == sizeof...(T), "Expected a tuple of ", sizeof...(T), " items but got ", items.size());
    return [&]<size_t... Place>(std::index_sequence<Place...> /*places*/) {
      return std::tuple<std::remove_cvref_t<T>...>{items[Place].template to<std::remove_cvref_t<T>>()...};
    }(std::index_sequence_for<T...>());
  }
};

template <class T>
struct Conversion<c10::List<T>> {
  static Type type() { return Type::list(Conversion<T>::type()); }
  static c10::IValue box(const c10::List<T>& list) { return c10::IValue(list.state()); }
  static c10::List<T> unbox(const c10::IValue& value) { return c10::List<T>(value.list_state(Conversion<T>::type())); }
};

/// `list[0]`, for a list that is not generic.
template <class Reference>
  requires(!std::is_same_v<typename Reference::Referred, c10::IValue>)
struct Conversion<Reference> {
  static c10::IValue box(const Reference& place) { return place.get(); }
};

template <class Key, class Mapped>
struct Conversion<c10::Dict<Key, Mapped>> {
  static Type type() { return Type::dict(Conversion<Key>::type(), Conversion<Mapped>::type()); }
  static c10::IValue box(const c10::Dict<Key, Mapped>& dict) { return c10::IValue(dict.state()); }
  static c10::Dict<Key, Mapped> unbox(const c10::IValue& value) {
    return c10::Dict<Key, Mapped>(value.dict_state(Conversion<Key>::type(), Conversion<Mapped>::type()));
  }
};

template <class Key, class Mapped>
struct Conversion<std::unordered_map<Key, Mapped>> {
  static Type type() { return Conversion<c10::Dict<Key, Mapped>>::type(); }
  static c10::IValue box(const std::unordered_map<Key, Mapped>& map) {
    const c10::Dict<Key, Mapped> dict;
    for (const auto& [key, item] : map) dict.insert(key, item);
    return dict;
  }
  static std::unordered_map<Key, Mapped> unbox(const c10::IValue& value) {
    std::unordered_map<Key, Mapped> map;
    for (const auto& entry : value.to<c10::Dict<Key, Mapped>>()) map.emplace(entry.key(), entry.value());
    return map;
  }
};

}  // namespace modelrun::libtorch
