// Identity, types, attributes, enums, function values, and the statements that speak: raise, print and warn.

#include <cmath>

#include "core/base/check.h"
#include "core/dispatch/builtin.h"
#include "core/dispatch/context.h"
#include "core/tensor/allocator.h"
#include "ops/prims/formatting.h"
#include "ops/prims/python_semantics.h"
#include "ops/prims/registration.h"

namespace modelrun::prims {
namespace {

bool is_identical(const Value& a, const Value& b) {
  if (a.kind() != b.kind()) return false;
  // Each enum member and each string stands for one object, however many copies of it a program holds.
  const bool by_value = a.identity() == nullptr || a.is_string() || a.is_object();
  return by_value ? values_equal(a, b) : a.identity() == b.identity();
}

/// Equal values have equal hashes, and an int is its own. The rest differs from Python's, which changes between runs.
int64_t hash(const Value& value) {
  if (value.is_string()) return static_cast<int64_t>(std::hash<std::string>()(value.to_string()));
  if (value.is_int() || value.is_bool()) return value.to_int();
  if (value.is_scalar()) {
    const double real = value.to_complex().real();
    return std::abs(real) < 0x1p63 && real == std::trunc(real) ? static_cast<int64_t>(real)
                                                               : std::bit_cast<int64_t>(real);
  }
  MODELRUN_CHECK(!value.is_list() && !value.is_dict(), "TypeError: unhashable type: '{}'",
                 Type::of(value).python_str());
  // The items of a tuple may nest without limit, so only its own numbers and strings count.
  if (!value.is_tuple()) return value.is_tensor() ? reinterpret_cast<intptr_t>(value.identity()) : 0;
  int64_t combined = 0;
  for (const Value& item : value.items()) combined = combined * 1000003 + (item.is_tuple() ? 1 : hash(item));
  return combined;
}

bool has_type(const Value& value, const Type& type) {
  return type.kind() == TypeKind::Variable && type.name() == "tuple" ? value.is_tuple() : type.accepts(value);
}

void is_instance(Call call) {
  const std::vector<Type>& types = site_attribute(call, "types").types;
  call.result() = std::ranges::any_of(types, [&](const Type& type) { return has_type(call[0], type); });
}

Value get_attribute(const Value& owner, const std::string& name) {
  if (owner.is_object()) return owner.to_object().attribute(name);
  if (owner.is_tuple()) {
    const std::vector<std::string>& fields = owner.to_tuple().type.fields();
    const auto found = std::ranges::find(fields, name);
    if (found != fields.end()) return owner.to_tuple()[found - fields.begin()];
  }
  fail("AttributeError: '{}' object has no attribute '{}'", Type::of(owner).python_str(), name);
}

void construct_record(Call call) {
  std::vector<std::string> fields;
  for (const Value& field : call[1].items()) fields.push_back(field.to_string());
  ValueList items = arguments_from(call, 2);
  Type type = Type::named_tuple(call[0].to_string(), std::move(fields), std::vector<Type>(items.size()));
  call.result() = make_ref<Tuple>(std::move(items), std::move(type));
}

/// The children of a ModuleList are its attributes "0", "1" and so on.
Value module_at(const Value& modules, int64_t index) {
  Object& object = modules.to_object();
  const auto count = std::ranges::count_if(object.slots, &Value::is_object);
  return object.attribute(std::to_string(wrap_index(index, count, "module list")));
}

Value module_named(const Value& modules, const std::string& key) {
  const Object& object = modules.to_object();
  const std::optional<size_t> slot = object.type->find_attribute(key);
  MODELRUN_CHECK(slot && object.slots[*slot].is_object(), "KeyError: {}", Value(key).repr());
  return object.slots[*slot];
}

Value unwrap(const Value& optional) {
  MODELRUN_CHECK(!optional.is_none(), "Unwrapping null optional");
  return optional;
}

class Partial final : public Callable {
 public:
  Partial(Value function, ValueList leading) : function_(std::move(function)), leading_(std::move(leading)) {
    // Flattened, so that a chain of any length takes one level of the native stack to call.
    if (const auto* inner = dynamic_cast<const Partial*>(&function_.to_function())) {
      leading_.insert(leading_.begin(), inner->leading_.begin(), inner->leading_.end());
      function_ = inner->function_;
    }
  }

  Value call(std::span<const Value> arguments) const override {
    ValueList all = leading_;
    all.insert(all.end(), arguments.begin(), arguments.end());
    return function_.to_function().call(all);
  }

 private:
  Value function_;
  ValueList leading_;
};

// These go by index and copy each item, because the function may change the list.
Value map_list(const Value& function, const Value& list) {
  ValueList results;
  for (size_t i = 0; i < list.items().size(); ++i) {
    check_interrupt();
    results.push_back(function.to_function().call(std::array{list.items()[i]}));
  }
  return Value::list(std::move(results));
}

Value reduce_list(const Value& function, const Value& list, Value total) {
  for (size_t i = 0; i < list.items().size(); ++i) {
    check_interrupt();
    total = function.to_function().call(std::array{total, list.items()[i]});
  }
  return total;
}

Value rows_of(const Tensor& tensor) { return invoke<"aten::unbind.int">(tensor, 0); }

Value elements_of(const Tensor& tensor) {
  const Tensor flat = tensor.to(Device()).reshape({-1});
  ValueList elements;
  for (int64_t i = 0; i < flat.numel(); ++i) elements.emplace_back(flat.select(0, i).item());
  return Value::list(std::move(elements));
}

Tensor map_elements(const Value& function, const Tensor& tensor) {
  if (tensor.numel() == 0) return tensor.clone();
  const Value results = map_list(function, elements_of(tensor));
  const bool keeps_dtype = is_floating(tensor.dtype()) && results.items().front().is_double();
  const Value dtype = keeps_dtype ? Value(tensor.dtype()) : Value();
  return op<"aten::tensor">(results, dtype, tensor.device()).reshape(tensor.sizes());
}

[[noreturn]] void raise(const Value& message, const Value& exception_class) {
  if (exception_class.is_none() || exception_class.to_string().empty()) fail("{}", to_text(message));
  const std::string& name = exception_class.to_string();
  fail("{}: {}", name.substr(name.rfind('.') + 1), to_text(message));
}

void print(Call call) {
  std::string line;
  for (size_t i = 0; i < call.argument_count(); ++i) {
    line.append(i > 0 ? " " : "").append(to_text(call[i]));
    check_memory(line.size());
  }
  print_line(line);
}

void register_identity_and_types() {
  const auto identity = [](const Value& value) { return value; };
  register_op("prim::identity(t(a) x) -> t(a)", identity, kSharesValues);
  register_op("prim::unchecked_cast(t x) -> t", identity, kSharesValues);
  register_op("prim::unchecked_unwrap_optional(t(a)? optional) -> t(a)", identity, kSharesValues);
  register_op("aten::_unwrap_optional(t(a)? optional) -> t(a)", &unwrap, kSharesValues);
  register_op("prim::Uninitialized() -> Any", [] { return Value(); }, kPlain);
  register_op(
      "prim::IfThenElse(bool cond, Any(a) x, Any(b) y) -> Any(b|a)",
      [](bool condition, const Value& x, const Value& y) { return condition ? x : y; }, kSharesValues);
  register_op("aten::__is__(t1 self, t2 obj) -> bool", &is_identical, kPlain);
  register_op(
      "aten::__isnot__(t1 self, t2 obj) -> bool", [](const Value& a, const Value& b) { return !is_identical(a, b); },
      kPlain);
  register_op(
      "prim::id(AnyClassType? x) -> int",
      [](const Value& value) { return static_cast<int64_t>(reinterpret_cast<intptr_t>(value.identity())); },
      kObservable);
  register_op("aten::hash.generic(t value) -> int", &hash, kPlain);
  register_op("prim::isinstance(Any value) -> bool", &is_instance, {.reads_site = true, .any_device = true});
  register_op("prim::type_of(Any value) -> str", [](const Value& value) { return Type::of(value).str(); }, kPlain);
  register_op(
      "prim::has_type(Any value, str type) -> bool",
      [](const Value& value, std::string_view type) { return has_type(value, Type::parse(type)); }, kPlain);
}

void register_attributes() {
  register_op("prim::RecordConstruct(str name, str[] fields, ...) -> Any", &construct_record, kSharesValues);
  // Observable, because the attribute that it reads may be written at any time.
  register_op("prim::getattr(Any self, str name) -> Any", &get_attribute, kOpaque);
  register_op("prim::ModuleContainerIndex.list(Any self, int ind) -> Any", &module_at, kSharesValues);
  register_op("prim::ModuleContainerIndex.dict(Any self, str ind) -> Any", &module_named, kSharesValues);
  register_op("prim::EnumName(AnyEnumType enum) -> str",
              [](const Value& member) { return get_attribute(member, "name"); });
  register_op("prim::EnumValue(AnyEnumType enum) -> Any",
              [](const Value& member) { return get_attribute(member, "value"); });
  register_op("aten::eq.enum(AnyEnumType a, AnyEnumType b) -> bool", &items_equal);
  register_op("aten::ne.enum(AnyEnumType a, AnyEnumType b) -> bool",
              [](const Value& a, const Value& b) { return !items_equal(a, b); });
}

void register_function_values() {
  register_op(
      "prim::partial(Function function, ...) -> Function",
      [](Call call) { call.result() = Ref<Callable>(make_ref<Partial>(call[0], arguments_from(call, 1))); }, kOpaque);
  register_op("prim::map.list(Function function, t1[] items) -> t2[]", &map_list, kOpaque);
  register_op("prim::reduce.list(Function function, t1[] items, t2 initial) -> t2", &reduce_list, kOpaque);
  register_op(
      "prim::map.Tensor(Function function, Tensor rows) -> Tensor",
      [](const Value& function, const Tensor& rows) { return op<"aten::stack">(map_list(function, rows_of(rows)), 0); },
      kOpaque);
  register_op(
      "prim::reduce.Tensor(Function function, Tensor rows, t initial) -> t",
      [](const Value& function, const Tensor& rows, const Value& initial) {
        return reduce_list(function, rows_of(rows), initial);
      },
      kOpaque);
  register_op("prim::map_elements(Function function, Tensor self) -> Tensor", &map_elements, kOpaque);
  register_op(
      "prim::reduce_elements(Function function, Tensor self, t initial) -> t",
      [](const Value& function, const Tensor& self, const Value& initial) {
        return reduce_list(function, elements_of(self), initial);
      },
      kOpaque);
}

}  // namespace

MODELRUN_BUILTIN_OPERATORS() {
  register_identity_and_types();
  register_attributes();
  register_function_values();
  register_op("prim::RaiseException(str msg, str? cls=None) -> ()", &raise, kObservable);
  register_op("prim::Print(...) -> ()", &print, kObservable);
  register_op("aten::_print(str s) -> ()", &print, kObservable);
  register_op(
      "aten::warn(str message, int stacklevel=2) -> ()",
      [](std::string_view message, int64_t /*stack_level*/) { warn(message); }, kObservable);
}

}  // namespace modelrun::prims
