#include <modelrun/containers.h>

#include <algorithm>

#include "core/base/check.h"
#include "core/dispatch/context.h"
#include "core/tensor/allocator.h"

namespace modelrun {
namespace {

constexpr int kMaxComparisonDepth = 256;

struct StringBox final : RefCounted {
  explicit StringBox(std::string initial) : text(std::move(initial)) { charge_memory(text.size()); }
  ~StringBox() override { refund_memory(text.size()); }
  const std::string text;
};

struct ComplexBox final : RefCounted {
  explicit ComplexBox(std::complex<double> initial) : number(initial) {}
  const std::complex<double> number;
};

std::string_view kind_name(Value::Kind kind) {
  constexpr std::string_view kNames[] = {"None", "bool", "int",   "float", "Device", "Tensor",   "complex",
                                         "str",  "list", "tuple", "dict",  "object", "function", "opaque"};
  return kNames[static_cast<size_t>(kind)];
}

bool numbers_equal(const Value& a, const Value& b) {
  const auto is_whole = [](const Value& number) { return number.is_int() || number.is_bool(); };
  if (is_whole(a) && is_whole(b)) return a.to_int() == b.to_int();
  if (a.to_complex() != b.to_complex()) return false;
  if (!is_whole(a) && !is_whole(b)) return true;
  // An int above 2^53 may only have rounded to the float.
  const double rounded = a.to_complex().real();
  return rounded < 0x1p63 && static_cast<int64_t>(rounded) == (is_whole(a) ? a : b).to_int();
}

bool equal_at_depth(const Value& a, const Value& b, int depth) {
  MODELRUN_CHECK(depth < kMaxComparisonDepth, "RecursionError: maximum recursion depth exceeded in comparison");
  if (a.is_scalar() && b.is_scalar()) return numbers_equal(a, b);
  if (a.kind() != b.kind()) return false;
  if (a.is_device()) return a.to_device() == b.to_device();
  if (a.identity() == b.identity()) return true;
  // Containers may share their items so widely that comparing them never ends.
  if (depth > 0 && !a.is_string()) check_interrupt();
  const auto equal = [depth](const Value& x, const Value& y) { return equal_at_depth(x, y, depth + 1); };
  if (a.is_string()) return a.to_string() == b.to_string();
  if (a.is_list() || a.is_tuple()) return std::ranges::equal(a.items(), b.items(), equal);
  if (a.is_dict()) {
    return a.to_dict().size() == b.to_dict().size() &&
           std::ranges::all_of(a.to_dict().entries(), [&](const Dict::Entry& entry) {
             const Value* other = b.to_dict().find(entry.first);
             return other != nullptr && equal(entry.second, *other);
           });
  }
  return a.is_object() && a.to_object().type->kind == Class::Kind::Enum &&
         a.to_object().type->name == b.to_object().type->name &&
         equal(a.to_object().attribute("value"), b.to_object().attribute("value"));
}

}  // namespace

static_assert(sizeof(Tensor) == sizeof(int64_t) && sizeof(Value) == 2 * sizeof(int64_t));

Value::Value(Kind kind, RefCounted* adopted) : kind_(adopted == nullptr ? Kind::None : kind), reference_(adopted) {}
Value::Value(std::complex<double> value) : Value(Kind::Complex, new ComplexBox(value)) {}
Value::Value(std::string text) : Value(Kind::String, new StringBox(std::move(text))) {}
Value::Value(Ref<List> list) : Value(Kind::List, list.leak()) {}
Value::Value(Ref<Tuple> tuple) : Value(Kind::Tuple, tuple.leak()) {}
Value::Value(Ref<Dict> dict) : Value(Kind::Dict, dict.leak()) {}
Value::Value(Ref<Object> object) : Value(Kind::Object, object.leak()) {}
Value::Value(Ref<Callable> function) : Value(Kind::Function, function.leak()) {}
Value::Value(const Shape& ints) : Value(list(ValueList(ints.begin(), ints.end()))) {}

Value::Value(const Scalar& value) {
  if (value.is_bool()) {
    *this = value.to_bool();
  } else if (value.is_int()) {
    *this = value.to_int();
  } else if (value.is_float()) {
    *this = value.to_double();
  } else {
    *this = value.to_complex();
  }
}

Value Value::list(ValueList items) { return make_ref<List>(std::move(items)); }

Value Value::tuple(ValueList items) { return make_ref<Tuple>(std::move(items)); }

Value Value::dict(const std::vector<std::pair<Value, Value>>& entries) {
  Ref<Dict> result = make_ref<Dict>();
  for (const auto& [key, value] : entries) result->set(key, value);
  return result;
}

Value Value::opaque(Ref<RefCounted> payload) { return {Kind::Opaque, payload.leak()}; }

double Value::int_as_double() const {
  if (!is_int() && !is_bool()) fail_kind(Kind::Float);
  return static_cast<double>(int_);
}

std::complex<double> Value::to_complex() const {
  return is_complex() ? static_cast<const ComplexBox*>(reference())->number : to_double();
}

Scalar Value::to_scalar() const {
  if (is_int()) return int_;
  if (is_double()) return float_;
  if (is_bool()) return int_ != 0;
  MODELRUN_CHECK(is_complex(), "expected a number, but found {}", kind_name(kind_));
  return to_complex();
}

Device Value::to_device() const {
  if (is_string()) return Device(to_string());
  expect(Kind::Device);
  return device_;
}

const std::string& Value::to_string() const {
  expect(Kind::String);
  return static_cast<const StringBox*>(reference())->text;
}

Shape Value::to_shape() const {
  if (is_int()) return {int_};
  Shape result;
  for (const Value& item : items()) result.push_back(item.to_int());
  return result;
}

List& Value::to_list() const {
  expect(Kind::List);
  return *static_cast<List*>(reference());
}

const Tuple& Value::to_tuple() const {
  expect(Kind::Tuple);
  return *static_cast<const Tuple*>(reference());
}

std::span<const Value> Value::items() const { return is_tuple() ? to_tuple().items : std::as_const(to_list().items); }

Dict& Value::to_dict() const {
  expect(Kind::Dict);
  return *static_cast<Dict*>(reference());
}

Object& Value::to_object() const {
  expect(Kind::Object);
  return *static_cast<Object*>(reference());
}

const Callable& Value::to_function() const {
  expect(Kind::Function);
  return *static_cast<const Callable*>(reference());
}

void Value::fail_kind(Kind expected) const { fail("expected {}, but found {}", kind_name(expected), kind_name(kind_)); }

void Value::fail_foreign_opaque() { fail("an opaque value was made for another operator"); }

bool values_equal(const Value& a, const Value& b) { return equal_at_depth(a, b, 0); }

}  // namespace modelrun
