// Lists and tuples.

#include "core/base/check.h"
#include "core/base/function_ref.h"
#include "core/dispatch/builtin.h"
#include "core/dispatch/context.h"
#include "ops/prims/python_semantics.h"
#include "ops/prims/registration.h"

namespace modelrun::prims {
namespace {

ValueList& items_of(const Value& list) { return list.to_list().items; }

ValueList copy_of(const Value& sequence) { return {sequence.items().begin(), sequence.items().end()}; }

void construct_tuple(Call call) {
  ValueList items = arguments_from(call, 0);
  const Site* site = call.site();
  const bool is_named = site != nullptr && !site->result_types.empty() && !site->result_types[0].fields().empty();
  if (is_named) {
    const size_t fields = site->result_types[0].fields().size();
    MODELRUN_CHECK(fields == items.size(), "a named tuple of {} fields was given {} values", fields, items.size());
  }
  call.result() = make_ref<Tuple>(std::move(items), is_named ? site->result_types[0] : Type());
}

void unpack(Call call) {
  // A result may take the argument's register.
  const Value sequence = call[0];  // NOLINT(performance-unnecessary-copy-initialization)
  const std::span<const Value> items = sequence.items();
  MODELRUN_CHECK(items.size() == call.result_count(), "ValueError: {} values to unpack (expected {}, got {})",
                 items.size() < call.result_count() ? "not enough" : "too many", call.result_count(), items.size());
  for (size_t i = 0; i < items.size(); ++i) call.result(i) = items[i];
}

Value item_at(const Value& sequence, int64_t index) {
  const std::span<const Value> items = sequence.items();
  return items[wrap_index(index, items.size(), sequence.is_list() ? "list" : "tuple")];
}

ValueList slice_of(const Value& sequence, std::optional<int64_t> start, std::optional<int64_t> end, int64_t step) {
  const std::span<const Value> items = sequence.items();
  const Slice slice(items.size(), start, end, step);
  ValueList picked;
  picked.reserve(slice.count);
  for (int64_t i = 0; i < slice.count; ++i) picked.push_back(items[slice[i]]);
  return picked;
}

void slice_tuple(Call call) {
  const auto bound = [&](std::string_view name) { return site_attribute(call, name).value.to_int(); };
  call.result() = Value::tuple(slice_of(call[0], bound("beg"), bound("end"), 1));
}

Value extend(const Value& list, const Value& more) {
  ValueList& items = items_of(list);
  // By index, because a list may be extended by itself.
  for (size_t i = 0, count = more.items().size(); i < count; ++i) items.push_back(more.items()[i]);
  return list;
}

ValueList repeated_items(const Value& list, int64_t times) {
  const std::span<const Value> items = list.items();
  ValueList result;
  if (items.empty() || times <= 0) return result;
  MODELRUN_CHECK(times <= kMaxSequenceLength / std::ssize(items), "MemoryError: the repeated list is too long");
  result.reserve(items.size() * times);
  for (; times > 0; --times) result.insert(result.end(), items.begin(), items.end());
  return result;
}

void insert(const Value& list, int64_t index, const Value& item) {
  ValueList& items = items_of(list);
  items.insert(items.begin() + Slice(items.size(), index, {}, 1).first, item);
}

Value take_out(const Value& list, int64_t index, std::string_view what) {
  ValueList& items = items_of(list);
  const auto place = items.begin() + static_cast<int64_t>(wrap_index(index, items.size(), what));
  Value item = std::move(*place);
  items.erase(place);
  return item;
}

int64_t count_of(const Value& sequence, const Value& wanted) {
  return std::ranges::count_if(sequence.items(), [&](const Value& item) { return items_equal(item, wanted); });
}

std::optional<int64_t> find(const Value& sequence, const Value& wanted) {
  const std::span<const Value> items = sequence.items();
  const auto found = std::ranges::find_if(items, [&](const Value& item) { return items_equal(item, wanted); });
  return found == items.end() ? std::nullopt : std::optional(found - items.begin());
}

int64_t index_of(const Value& list, const Value& wanted) {
  const std::optional<int64_t> index = find(list, wanted);
  MODELRUN_CHECK(index.has_value(), "ValueError: {} is not in list", wanted.repr());
  return *index;
}

/// A stable merge sort. std::stable_sort may leave its range when `less` is inconsistent, as a model's can be.
ValueList sorted(const Value& list, bool reverse, FunctionRef<bool(const Value&, const Value&)> less) {
  const auto comes_first = [&](const Value& a, const Value& b) { return reverse ? less(b, a) : less(a, b); };
  ValueList items = copy_of(list);
  ValueList merged(items.size());
  const int64_t size = std::ssize(items);
  const auto at = [&](int64_t index) { return items.begin() + std::min(index, size); };
  for (int64_t run = 1; run < size; run *= 2) {
    check_interrupt();
    for (int64_t i = 0; i < size; i += 2 * run) {
      std::merge(at(i), at(i + run), at(i + run), at(i + 2 * run), merged.begin() + i, comes_first);
    }
    items.swap(merged);
  }
  return items;
}

ValueList sorted_naturally(const Value& list, bool reverse) {
  return sorted(list, reverse, [](const Value& a, const Value& b) { return is_less(a, b); });
}

void sort_with(const Value& list, const Value& less, bool reverse) {
  items_of(list) = sorted(list, reverse, [&](const Value& a, const Value& b) {
    return is_true(less.to_function().call(std::array{a, b}));
  });
}

void register_extreme(std::string_view name, bool (*beats)(const Value&, const Value&)) {
  const auto of_items = [=](const Value& list) {
    MODELRUN_CHECK(!list.items().empty(), "ValueError: {}() iterable argument is empty", name);
    return *std::ranges::min_element(list.items(), beats);
  };
  const auto of_lists = [=](const Value& a, const Value& b) { return beats(b, a) ? b : a; };
  register_op(fmt::format("prim::{}.self(t[] self) -> t", name), of_items, kSharesValues);
  register_op(fmt::format("prim::{}.list(t[] l, t[] r) -> t[]", name), of_lists, kSharesValues);
}

void register_tuples() {
  constexpr OperatorOptions kReadsSite{.may_alias = true, .reads_site = true, .any_device = true};
  register_op("prim::TupleConstruct(...) -> Any", [](Call call) { construct_tuple(call); }, kReadsSite);
  register_op("prim::TupleUnpack(Any tup) -> ...", [](Call call) { unpack(call); }, kSharesValues);
  register_op("prim::TupleIndex(Any tup, int i) -> Any", &item_at, kSharesValues);
  register_op("prim::TupleSlice(Any tup) -> Any", &slice_tuple, kReadsSite);
  register_op(
      "prim::TupleLength(Any tup) -> int", [](const Value& tuple) { return std::ssize(tuple.items()); }, kPlain);
  register_op(
      "prim::TupleSetItem(Any tup, int i, Any item) -> Any",
      [](const Value& tuple, int64_t index, const Value& item) {
        ValueList items = copy_of(tuple);
        items[wrap_index(index, items.size(), "tuple")] = item;
        return Value(make_ref<Tuple>(std::move(items), tuple.to_tuple().type));
      },
      kSharesValues);
}

void register_list_readers() {
  const auto copy = [](const Value& list) { return Value::list(copy_of(list)); };
  register_op(
      "prim::ListConstruct(...) -> Any", [](Call call) { call.result() = Value::list(arguments_from(call, 0)); },
      kSharesValues);
  register_op("prim::ListUnpack(t[] list) -> ...", [](Call call) { unpack(call); }, kSharesValues);
  register_op("aten::len.t(t[] a) -> int", [](const Value& list) { return std::ssize(list.items()); }, kPlain);
  register_op("aten::__getitem__.t(t[](a) list, int idx) -> t(*)", &item_at, kSharesValues);
  register_op("aten::select.t(t[](a) list, int idx) -> t(*)", &item_at, kSharesValues);
  register_op("aten::list.t(t[] l) -> t[]", copy, kSharesValues);
  register_op("aten::copy.t(t[](a) self) -> t[]", copy, kSharesValues);
  register_op("aten::Size(int[] sizes) -> int[]", [](const Shape& sizes) { return sizes; }, kPlain);
  register_op(
      "aten::slice.t(t[] l, int? start=None, int? end=None, int step=1) -> t[]",
      [](const Value& list, std::optional<int64_t> start, std::optional<int64_t> end, int64_t step) {
        return Value::list(slice_of(list, start, end, step));
      },
      kSharesValues);
  register_op(
      "aten::add.t(t[] a, t[] b) -> t[]",
      [](const Value& a, const Value& b) { return extend(Value::list(copy_of(a)), b); }, kSharesValues);
  register_op(
      "aten::mul.left_t(t[] l, int n) -> t[]",
      [](const Value& list, int64_t times) { return Value::list(repeated_items(list, times)); }, kSharesValues);
  register_op(
      "aten::mul.right_(int n, t[] l) -> t[]",
      [](int64_t times, const Value& list) { return Value::list(repeated_items(list, times)); }, kSharesValues);
  register_op(
      "aten::sorted.any(t[](a) self) -> t[]",
      [](const Value& list) { return Value::list(sorted_naturally(list, false)); }, kSharesValues);
  register_op("prim::rangelist(int n) -> int[]", [](int64_t count) {
    ValueList items = repeated_items(Value::list({0}), count);
    for (size_t i = 0; i < items.size(); ++i) items[i] = i;
    return Value::list(std::move(items));
  });
}

void register_list_searches() {
  register_op("aten::eq.list(t[] a, t[] b) -> bool", &items_equal, kPlain);
  register_op(
      "aten::ne.list(t[] a, t[] b) -> bool", [](const Value& a, const Value& b) { return !items_equal(a, b); }, kPlain);
  register_op(
      "aten::__contains__.list(t[] l, t item) -> bool",
      [](const Value& list, const Value& item) { return find(list, item).has_value(); }, kPlain);
  register_op("aten::index.list(t[] self, t el) -> int", &index_of, kPlain);
  register_op("aten::count.list(t[] self, t el) -> int", &count_of, kPlain);
  register_op(
      "aten::all.list(t[] self) -> bool", [](const Value& list) { return std::ranges::all_of(list.items(), is_true); },
      kPlain);
  register_op(
      "aten::any.list(t[] self) -> bool", [](const Value& list) { return std::ranges::any_of(list.items(), is_true); },
      kPlain);
  register_extreme("min", is_less);
  register_extreme("max", [](const Value& a, const Value& b) { return is_less(b, a); });
}

void register_list_writers() {
  register_op(
      "aten::append.t(t[](a!) self, t(c -> *) el) -> t[](a!)",
      [](const Value& list, const Value& item) {
        items_of(list).push_back(item);
        return list;
      },
      kSharesValues);
  register_op(
      "aten::_set_item.t(t[](a!) l, int idx, t(b -> *) el) -> t[](a!)",
      [](const Value& list, int64_t index, const Value& item) {
        items_of(list)[wrap_index(index, items_of(list).size(), "list assignment")] = item;
        return list;
      },
      kSharesValues);
  register_op(
      "aten::mul_.t(t[](a!) l, int n) -> t[](a!)",
      [](const Value& list, int64_t times) {
        items_of(list) = repeated_items(list, times);
        return list;
      },
      kSharesValues);
  register_op("aten::add_.t(t[](a!) self, t[] b) -> t[]", &extend, kSharesValues);
  register_op(
      "aten::extend.t(t[](a!) self, t[] other) -> ()", [](const Value& list, const Value& more) { extend(list, more); },
      kSharesValues);
  register_op("aten::insert.t(t[](a!) self, int idx, t(b -> *) el) -> ()", &insert, kSharesValues);
  register_op(
      "aten::pop.t(t[](a!) self, int idx=-1) -> t(*)",
      [](const Value& list, int64_t index) {
        MODELRUN_CHECK(!list.items().empty(), "IndexError: pop from empty list");
        return take_out(list, index, "pop");
      },
      kSharesValues);
  register_op(
      "aten::Delete.t(t[](a!) self, int idx) -> ()",
      [](const Value& list, int64_t index) { take_out(list, index, "list assignment"); }, kPlain);
  register_op(
      "aten::remove.list(t[](a!) self, t el) -> ()",
      [](const Value& list, const Value& item) { take_out(list, index_of(list, item), "list"); }, kPlain);
  register_op("aten::clear.t(t[](a!) self) -> ()", [](const Value& list) { items_of(list).clear(); }, kPlain);
  register_op(
      "aten::reverse.t(t[](a!) self) -> ()", [](const Value& list) { std::ranges::reverse(items_of(list)); }, kPlain);
  register_op(
      "aten::sort.any(t[](a!) self, bool reverse=False) -> ()",
      [](const Value& list, bool reverse) { items_of(list) = sorted_naturally(list, reverse); }, kPlain);
  register_op("prim::sort_with(t[](a!) self, Function less, bool reverse=False) -> ()", &sort_with, kOpaque);
}

}  // namespace

MODELRUN_BUILTIN_OPERATORS() {
  register_tuples();
  register_list_readers();
  register_list_searches();
  register_list_writers();
}

}  // namespace modelrun::prims
