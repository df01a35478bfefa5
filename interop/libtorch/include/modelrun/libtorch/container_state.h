#pragma once

#include <modelrun/libtorch/ivalue.h>

#include <list>

/// What the copies of one c10::List or c10::Dict share, whatever their C++ element types.
namespace modelrun::libtorch {

/// Whether the two hold the same tensors and the same bits, all the way down.
bool is_unchanged(const Value& before, const Value& after);

class MODELRUN_API ContainerState : public RefCounted {
 public:
  /// Runs after each change, if set. A container that was read from a module stores itself there again.
  std::function<void(const c10::IValue& self)> on_change;
};

class MODELRUN_API ListState final : public ContainerState {
 public:
  explicit ListState(Type element);
  ~ListState() override;

  /// Throws std::out_of_range.
  const c10::IValue& at(size_t index) const;
  void set(size_t index, c10::IValue item);
  void push_back(c10::IValue item);
  void resize(size_t count, const c10::IValue& filler);
  Ref<ListState> copy() const;
  /// For whoever changes `items` directly.
  void changed();

  const Type element_type;
  CachedVector<c10::IValue> items;
};

/// Keeps the order of insertion. An entry stays where it is until it is erased.
class MODELRUN_API DictState final : public ContainerState {
 public:
  using Entry = std::pair<c10::IValue, c10::IValue>;
  using Entries = std::list<Entry, CachedAllocator<Entry>>;
  using Place = Entries::iterator;

  DictState(Type key, Type mapped);
  ~DictState() override;

  /// The end of `entries` if the key is absent.
  Place find(const c10::IValue& key);
  /// Throws std::out_of_range.
  const c10::IValue& at(const c10::IValue& key);
  /// Also says whether the key is new.
  std::pair<Place, bool> insert(const c10::IValue& key, c10::IValue item, bool overwrite);
  void erase(Place place);
  void clear();
  Ref<DictState> copy() const;

  const Type key_type;
  const Type mapped_type;
  /// Only the functions above may add or remove one.
  Entries entries;

 private:
  void changed();

  /// A dict from each key to its place.
  Value places_;
};

}  // namespace modelrun::libtorch
