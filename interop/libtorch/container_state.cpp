#include <modelrun/containers.h>
#include <modelrun/libtorch/container_state.h>

namespace modelrun::libtorch {

bool is_unchanged(const Value& before, const Value& after) {
  if (before.kind() != after.kind()) return false;
  if (before.is_double())
    return std::bit_cast<uint64_t>(before.to_double()) == std::bit_cast<uint64_t>(after.to_double());
  if (before.is_list() || before.is_tuple()) return std::ranges::equal(before.items(), after.items(), is_unchanged);
  if (!before.is_dict()) return values_equal(before, after);
  return std::ranges::equal(before.to_dict().entries(), after.to_dict().entries(), [](const auto& a, const auto& b) {
    return is_unchanged(a.first, b.first) && is_unchanged(a.second, b.second);
  });
}

ListState::ListState(Type element) : element_type(std::move(element)) {}

ListState::~ListState() = default;

const c10::IValue& ListState::at(size_t index) const { return items.at(index); }

void ListState::set(size_t index, c10::IValue item) {
  items.at(index) = std::move(item);
  changed();
}

void ListState::push_back(c10::IValue item) {
  items.push_back(std::move(item));
  changed();
}

void ListState::resize(size_t count, const c10::IValue& filler) {
  items.resize(count, filler);
  changed();
}

Ref<ListState> ListState::copy() const {
  Ref<ListState> copied = make_ref<ListState>(element_type);
  copied->items = items;
  return copied;
}

void ListState::changed() {
  if (on_change) on_change(c10::IValue(Ref<ListState>::share(*this)));
}

namespace {

/// Lets a modelrun::Dict, which knows which keys are equal, lead to an entry.
struct HeldPlace final : RefCounted {
  explicit HeldPlace(DictState::Place held) : place(held) {}
  DictState::Place place;
};

}  // namespace

DictState::DictState(Type key, Type mapped)
    : key_type(std::move(key)), mapped_type(std::move(mapped)), places_(Value::dict()) {}

DictState::~DictState() = default;

DictState::Place DictState::find(const c10::IValue& key) {
  const Value* found = translated([&] { return places_.to_dict().find(key.native()); });
  return found == nullptr ? entries.end() : found->to_opaque<HeldPlace>().place;
}

const c10::IValue& DictState::at(const c10::IValue& key) {
  const auto place = find(key);
  if (place == entries.end()) throw std::out_of_range("the dict has no key " + key.native().repr());
  return place->second;
}

std::pair<DictState::Place, bool> DictState::insert(const c10::IValue& key, c10::IValue item, bool overwrite) {
  auto place = find(key);
  const bool is_new = place == entries.end();
  if (!is_new && !overwrite) return {place, false};
  if (is_new) {
    Entries added{{key, {}}};
    place = added.begin();
    translated([&] { places_.to_dict().set(key.native(), Value::opaque(make_ref<HeldPlace>(place))); });
    entries.splice(entries.end(), added);
  }
  place->second = std::move(item);
  changed();
  return {place, is_new};
}

void DictState::erase(Place place) {
  places_.to_dict().erase(place->first.native());
  entries.erase(place);
  changed();
}

void DictState::clear() {
  places_.to_dict().clear();
  entries.clear();
  changed();
}

Ref<DictState> DictState::copy() const {
  Ref<DictState> copied = make_ref<DictState>(key_type, mapped_type);
  for (const auto& [key, item] : entries) copied->insert(key, item, true);
  return copied;
}

void DictState::changed() {
  if (on_change) on_change(c10::IValue(Ref<DictState>::share(*this)));
}

}  // namespace modelrun::libtorch
