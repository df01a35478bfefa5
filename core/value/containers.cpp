#include <modelrun/containers.h>

#include <bit>
#include <cmath>
#include <list>
#include <random>
#include <unordered_map>

#include "core/base/check.h"

namespace modelrun {
namespace {

constexpr int kMaxKeyDepth = 32;
/// Tuples may share their items, so that a small key has any number of parts.
constexpr int kMaxKeyParts = 1 << 16;
/// Only keys that differ although they look alike, as NaNs do, come near this.
constexpr int kMaxCollisions = 256;

/// Keyed by a secret of the process, so that a package cannot choose keys that collide and make a dict quadratic.
class KeyHasher {
 public:
  /// Values that values_equal() calls equal hash alike, so 1, 1.0 and True are one key.
  void add(const Value& key, int depth) {
    MODELRUN_CHECK(!key.is_list() && !key.is_dict(), "TypeError: unhashable type: '{}'",
                   key.is_list() ? "list" : "dict");
    MODELRUN_CHECK(depth < kMaxKeyDepth && ++parts_ <= kMaxKeyParts, "a dict key is too large or nested too deeply");
    if (key.is_int() || key.is_bool()) return mix(key.to_int());
    if (key.is_scalar()) return add_number(key.to_complex());
    if (key.is_string()) return mix(std::hash<std::string>()(key.to_string()));
    if (key.is_device()) return mix(key.to_device().index());
    if (key.is_tuple()) {
      mix(key.items().size());
      for (const Value& item : key.items()) add(item, depth + 1);
    } else if (key.is_object() && key.to_object().type->kind == Class::Kind::Enum) {
      add(key.to_object().attribute("value"), depth + 1);
    } else {
      mix(reinterpret_cast<uintptr_t>(key.identity()));
    }
  }

  size_t hash() const { return state_; }

 private:
  static uint64_t secret() {
    static const uint64_t bits = uint64_t{std::random_device()()} << 32U | std::random_device()();
    return bits;
  }

  void add_number(std::complex<double> number) {
    const double real = number.real();
    const bool is_whole = real == std::trunc(real) && real >= -0x1p63 && real < 0x1p63;
    mix(is_whole ? static_cast<int64_t>(real) : std::bit_cast<int64_t>(real));
    if (number.imag() != 0) mix(std::bit_cast<int64_t>(number.imag()));
  }

  void mix(uint64_t word) {
    constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15U;
    const __uint128_t product = static_cast<__uint128_t>(state_ ^ word) * kGoldenRatio;
    state_ = static_cast<uint64_t>(product) ^ static_cast<uint64_t>(product >> 64U);
  }

  uint64_t state_ = secret();
  int parts_ = 0;
};

size_t hash_key(const Value& key) {
  KeyHasher hasher;
  hasher.add(key, 0);
  return hasher.hash();
}

const Value& item_at(const ValueList& items, size_t index, std::string_view container) {
  MODELRUN_CHECK(index < items.size(), "IndexError: {} index {} is out of range for length {}", container, index,
                 items.size());
  return items[index];
}

}  // namespace

const Value& List::operator[](size_t index) const { return item_at(items, index, "list"); }

const Value& Tuple::operator[](size_t index) const { return item_at(items, index, "tuple"); }

struct Dict::Table final : RefCounted {
  using Order = std::list<Entry, CachedAllocator<Entry>>;
  /// From a key's hash. Keys are not compared here, because NaN equals nothing and must still be removable.
  using Index = std::unordered_multimap<size_t, Order::iterator, std::hash<size_t>, std::equal_to<>,
                                        CachedAllocator<std::pair<const size_t, Order::iterator>>>;

  template <class Predicate>
  Index::iterator locate(const Value& key, Predicate matches) {
    for (auto [slot, last] = index.equal_range(hash_key(key)); slot != last; ++slot) {
      if (matches(*slot->second)) return slot;
    }
    return index.end();
  }

  Index::iterator locate(const Value& key) {
    return locate(key, [&](const Entry& entry) { return values_equal(entry.first, key); });
  }

  Entry remove(Index::iterator slot) {
    Entry entry = std::move(*slot->second);
    order.erase(slot->second);
    index.erase(slot);
    return entry;
  }

  Order order;
  Index index;
};

Dict::Dict() : table_(make_ref<Table>()) {}

Dict::~Dict() = default;

size_t Dict::size() const { return table_->order.size(); }

const Value* Dict::find(const Value& key) const {
  const auto slot = table_->locate(key);
  return slot == table_->index.end() ? nullptr : &slot->second->second;
}

const Value& Dict::at(const Value& key) const {
  const Value* found = find(key);
  MODELRUN_CHECK(found != nullptr, "KeyError: {}", key.repr());
  return *found;
}

void Dict::set(Value key, Value value) {
  int collisions = 0;
  const auto matches = [&](const Entry& entry) {
    MODELRUN_CHECK(++collisions < kMaxCollisions, "a dict has {} keys that look alike but differ", kMaxCollisions);
    return values_equal(entry.first, key);
  };
  if (const auto slot = table_->locate(key, matches); slot != table_->index.end()) {
    slot->second->second = std::move(value);
    return;
  }
  // Spliced in last, so that a failed allocation leaves the order and the index in step.
  const size_t hash = hash_key(key);
  Table::Order added;
  added.emplace_back(std::move(key), std::move(value));
  table_->index.emplace(hash, added.begin());
  table_->order.splice(table_->order.end(), added);
}

bool Dict::erase(const Value& key) {
  const auto slot = table_->locate(key);
  if (slot == table_->index.end()) return false;
  table_->remove(slot);
  return true;
}

Dict::Entry Dict::pop_last() {
  MODELRUN_CHECK(size() > 0, "KeyError: 'popitem(): dictionary is empty'");
  const Entry& last = table_->order.back();
  const auto slot = table_->locate(last.first, [&](const Entry& entry) { return &entry == &last; });
  MODELRUN_CHECK(slot != table_->index.end(), "a dict key changed after it was inserted");
  return table_->remove(slot);
}

void Dict::clear() {
  table_->index.clear();
  table_->order.clear();
}

CachedVector<Dict::Entry> Dict::entries() const { return {table_->order.begin(), table_->order.end()}; }

std::optional<size_t> Class::find_attribute(std::string_view attribute) const {
  for (size_t slot = 0; slot < attributes.size(); ++slot) {
    if (attributes[slot].name == attribute) return slot;
  }
  return std::nullopt;
}

Object::Object(std::shared_ptr<const Class> of_class) : type(std::move(of_class)), slots(type->attributes.size()) {}

Value& Object::attribute(std::string_view name) {
  const std::optional<size_t> slot = type->find_attribute(name);
  MODELRUN_CHECK(slot, "'{}' has no attribute '{}'", type->name, name);
  return slots[*slot];
}

}  // namespace modelrun
