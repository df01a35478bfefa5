// Dicts. One overload of each method serves every type of key.

#include "core/base/check.h"
#include "core/dispatch/builtin.h"
#include "ops/prims/registration.h"

namespace modelrun::prims {
namespace {

void construct(Call call) {
  MODELRUN_CHECK(call.argument_count() % 2 == 0, "prim::DictConstruct takes keys and values in pairs");
  Value dict = Value::dict();
  for (size_t i = 0; i < call.argument_count(); i += 2) dict.to_dict().set(call[i], call[i + 1]);
  call.result() = std::move(dict);
}

Value from_pairs(const Value& pairs) {
  Value dict = Value::dict();
  for (const Value& pair : pairs.items()) {
    MODELRUN_CHECK(pair.items().size() == 2, "ValueError: a dict is made from pairs, not {} items",
                   pair.items().size());
    dict.to_dict().set(pair.items()[0], pair.items()[1]);
  }
  return dict;
}

void update(const Value& dict, const Value& other) {
  for (const auto& [key, value] : other.to_dict().entries()) dict.to_dict().set(key, value);
}

Value copy(const Value& dict) {
  Value result = Value::dict();
  update(result, dict);
  return result;
}

Value as_pair(const Dict::Entry& entry) { return Value::tuple({entry.first, entry.second}); }

void register_listing(std::string_view schema, Value (*pick)(const Dict::Entry&)) {
  const auto kernel = [pick](const Value& dict) {
    ValueList items;
    for (const Dict::Entry& entry : dict.to_dict().entries()) items.push_back(pick(entry));
    return Value::list(std::move(items));
  };
  register_op(schema, kernel, kSharesValues);
}

Value get(const Value& dict, const Value& key, const Value& fallback) {
  const Value* found = dict.to_dict().find(key);
  return found != nullptr ? *found : fallback;
}

Value set_default(const Value& dict, const Value& key, const Value& fallback) {
  if (dict.to_dict().find(key) == nullptr) dict.to_dict().set(key, fallback);
  return dict.to_dict().at(key);
}

Value pop_or(const Value& dict, const Value& key, const Value& fallback) {
  Value value = get(dict, key, fallback);
  dict.to_dict().erase(key);
  return value;
}

Value pop(const Value& dict, const Value& key) { return pop_or(dict, key, dict.to_dict().at(key)); }

}  // namespace

MODELRUN_BUILTIN_OPERATORS() {
  register_op("prim::DictConstruct(...) -> Any", &construct, kSharesValues);
  register_op("aten::dict() -> Dict(str, Tensor)", [] { return Value::dict(); }, kPlain);
  register_op("aten::dict.pairs((tKey, t)[] inputs) -> Dict(tKey, t)", &from_pairs, kSharesValues);
  register_op("aten::dict.Dict(Dict(tKey, t)(a) self) -> Dict(tKey, t)", &copy, kSharesValues);
  register_op("aten::copy.Dict(Dict(tKey, t)(a) self) -> Dict(tKey, t)", &copy, kSharesValues);
  register_op(
      "aten::len.Dict(Dict(tKey, t) self) -> int",
      [](const Value& dict) { return static_cast<int64_t>(dict.to_dict().size()); }, kPlain);
  register_op(
      "aten::__contains__.Dict(Dict(tKey, t) dict, tKey key) -> bool",
      [](const Value& dict, const Value& key) { return dict.to_dict().find(key) != nullptr; }, kPlain);
  register_op(
      "aten::__getitem__.Dict(Dict(tKey, t) self, tKey key) -> t(*)",
      [](const Value& dict, const Value& key) { return dict.to_dict().at(key); }, kSharesValues);
  register_op("aten::get.Dict(Dict(tKey, t) self, tKey key, t default_value=None) -> t(*)", &get, kSharesValues);
  register_listing("aten::keys.Dict(Dict(tKey, t) self) -> tKey[](*)", [](const Dict::Entry& e) { return e.first; });
  register_listing("aten::values.Dict(Dict(tKey, t) self) -> t[](*)", [](const Dict::Entry& e) { return e.second; });
  register_listing("aten::items.Dict(Dict(tKey, t) self) -> ((tKey, t)[])", as_pair);

  register_op(
      "aten::_set_item.Dict(Dict(tKey, t)(a!) l, tKey(b -> *) idx, t(c -> *) v) -> ()",
      [](const Value& dict, const Value& key, const Value& value) { dict.to_dict().set(key, value); }, kSharesValues);
  register_op("aten::setdefault.Dict(Dict(tKey, t)(a!) self, tKey(b -> *) key, t(c -> *) default_value) -> t(*)",
              &set_default, kSharesValues);
  register_op("aten::update.Dict(Dict(tKey, t)(a!) self, Dict(tKey, t) to_add) -> ()", &update, kSharesValues);
  register_op("aten::pop.Dict(Dict(tKey, t)(a!) self, tKey key) -> t(*)", &pop, kSharesValues);
  register_op("aten::pop.Dict_default(Dict(tKey, t)(a!) self, tKey key, t default_value) -> t(*)", &pop_or,
              kSharesValues);
  register_op(
      "aten::popitem.Dict(Dict(tKey, t)(a!) self) -> ((tKey, t))",
      [](const Value& dict) { return as_pair(dict.to_dict().pop_last()); }, kSharesValues);
  register_op(
      "aten::Delete.Dict(Dict(tKey, t)(a!) self, tKey key) -> ()",
      [](const Value& dict, const Value& key) { pop(dict, key); }, kPlain);
  register_op(
      "aten::clear.Dict(Dict(tKey, t)(a!) self) -> ()", [](const Value& dict) { dict.to_dict().clear(); }, kPlain);
}

}  // namespace modelrun::prims
