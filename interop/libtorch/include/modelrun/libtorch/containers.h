#pragma once

#include <modelrun/libtorch/container_state.h>
#include <modelrun/libtorch/conversions.h>

namespace c10 {

/// A TorchScript list. Copies of it are the same list.
template <class T>
class List {
  using State = modelrun::libtorch::ListState;
  using Conversion = modelrun::libtorch::Conversion<T>;

 public:
  using value_type = T;
  using size_type = size_t;
  /// A reference for tensors, strings and IValues, and otherwise a value.
  using Item = decltype(Conversion::unbox(std::declval<const IValue&>()));

  /// One place in the list, to read or to assign.
  class Reference {
   public:
    using Referred = T;

    Reference(State* state, size_t index) : state_(state), index_(index) {}
    Reference(const Reference&) = default;
    ~Reference() = default;
    void operator=(const T& item) && { state_->set(index_, item); }
    void operator=(const Reference& other) && { state_->set(index_, other.get()); }

    const IValue& get() const { return state_->at(index_); }
    operator Item() const { return Conversion::unbox(get()); }

   private:
    State* state_;
    size_t index_;
  };

  class iterator {
   public:
    using iterator_category = std::random_access_iterator_tag;
    using value_type = T;
    using difference_type = ptrdiff_t;
    using reference = Reference;
    using pointer = void;

    iterator() = default;
    iterator(State* state, size_t index) : state_(state), index_(index) {}

    Reference operator*() const { return {state_, index_}; }
    Reference operator[](ptrdiff_t offset) const { return *(*this + offset); }
    iterator operator+(ptrdiff_t offset) const { return {state_, index_ + offset}; }
    iterator operator-(ptrdiff_t offset) const { return *this + -offset; }
    ptrdiff_t operator-(const iterator& other) const { return index_ - other.index_; }
    iterator& operator+=(ptrdiff_t offset) { return *this = *this + offset; }
    iterator& operator++() { return *this += 1; }
    iterator& operator--() { return *this += -1; }
    iterator operator++(int) { return std::exchange(*this, *this + 1); }
    auto operator<=>(const iterator&) const = default;

   private:
    State* state_ = nullptr;
    size_t index_ = 0;
  };

  List()
    requires(!std::is_same_v<T, IValue>)
      : List(modelrun::make_ref<State>(Conversion::type())) {}
  List(std::initializer_list<T> items) : List(ArrayRef<T>(items)) {}
  explicit List(ArrayRef<T> items) : List() {
    for (const T& item : items) push_back(item);
  }
  explicit List(const TypePtr& element)
    requires std::is_same_v<T, IValue>
      : List(modelrun::make_ref<State>(element.native())) {}
  explicit List(intrusive_ptr<State> state) : state_(std::move(state)) {}
  // A list that was moved from is still a list.
  List(const List&) = default;
  List& operator=(const List& other) = default;
  ~List() = default;

  size_t size() const { return state_->items.size(); }
  bool empty() const { return size() == 0; }
  iterator begin() const { return {state_.get(), 0}; }
  iterator end() const { return {state_.get(), size()}; }
  Item get(size_t index) const { return Conversion::unbox(state_->at(index)); }
  Item operator[](size_t index) const { return get(index); }
  Reference operator[](size_t index) { return {state_.get(), index}; }
  std::vector<T> vec() const { return modelrun::libtorch::Conversion<std::vector<T>>::unbox(IValue(state_)); }
  TypePtr elementType() const { return Type(state_->element_type); }
  bool is(const List& other) const { return state_ == other.state_; }
  List copy() const { return List(state_->copy()); }

  void set(size_t index, const T& item) const { state_->set(index, item); }
  void push_back(const T& item) const { state_->push_back(item); }
  template <class... Args>
  void emplace_back(Args&&... args) const {
    push_back(T(std::forward<Args>(args)...));
  }
  void append(const List& other) const {
    for (size_t index = 0, count = other.size(); index < count; ++index) state_->push_back(other.state_->at(index));
  }
  void pop_back() const { state_->resize(size() - (empty() ? 0 : 1), {}); }
  void resize(size_t count, const T& filler = T()) const { state_->resize(count, filler); }
  void clear() const { state_->resize(0, {}); }
  void reserve(size_t count) const { state_->items.reserve(count); }

  const intrusive_ptr<State>& state() const { return state_; }

 private:
  intrusive_ptr<State> state_;
};

template <class T>
std::ostream& operator<<(std::ostream& stream, const List<T>& list) {
  return stream << IValue(list);
}

/// A TorchScript dict, in the order of insertion. Copies of it are the same dict.
template <class Key, class Mapped>
class Dict {
  using State = modelrun::libtorch::DictState;
  using KeyConversion = modelrun::libtorch::Conversion<Key>;
  using MappedConversion = modelrun::libtorch::Conversion<Mapped>;

 public:
  using key_type = Key;
  using mapped_type = Mapped;
  using size_type = size_t;

  /// Also stands for the entry that it points to.
  class iterator {
   public:
    using iterator_category = std::forward_iterator_tag;
    using value_type = iterator;
    using difference_type = ptrdiff_t;
    using reference = const iterator&;
    using pointer = const iterator*;

    iterator() = default;
    iterator(State* state, State::Place place) : state_(state), place_(place) {}

    decltype(auto) key() const { return KeyConversion::unbox(place_->first); }
    decltype(auto) value() const { return MappedConversion::unbox(place_->second); }
    void setValue(const Mapped& item) const { state_->insert(place_->first, item, true); }

    const iterator& operator*() const { return *this; }
    const iterator* operator->() const { return this; }
    iterator& operator++() {
      ++place_;
      return *this;
    }
    iterator operator++(int) { return {state_, place_++}; }
    bool operator==(const iterator&) const = default;

   private:
    friend Dict;

    State* state_ = nullptr;
    State::Place place_;
  };

  Dict()
    requires(!std::is_same_v<Key, IValue> && !std::is_same_v<Mapped, IValue>)
      : Dict(modelrun::make_ref<State>(KeyConversion::type(), MappedConversion::type())) {}
  Dict(const TypePtr& key, const TypePtr& mapped)
    requires std::is_same_v<Key, IValue> && std::is_same_v<Mapped, IValue>
      : Dict(modelrun::make_ref<State>(key.native(), mapped.native())) {}
  explicit Dict(intrusive_ptr<State> state) : state_(std::move(state)) {}
  // A dict that was moved from is still a dict.
  Dict(const Dict&) = default;
  Dict& operator=(const Dict&) = default;
  ~Dict() = default;

  size_t size() const { return state_->entries.size(); }
  bool empty() const { return size() == 0; }
  iterator begin() const { return {state_.get(), state_->entries.begin()}; }
  iterator end() const { return {state_.get(), state_->entries.end()}; }
  iterator find(const Key& key) const { return {state_.get(), state_->find(key)}; }
  bool contains(const Key& key) const { return find(key) != end(); }
  Mapped at(const Key& key) const { return MappedConversion::unbox(state_->at(key)); }
  TypePtr keyType() const { return Type(state_->key_type); }
  TypePtr valueType() const { return Type(state_->mapped_type); }
  bool is(const Dict& other) const { return state_ == other.state_; }
  Dict copy() const { return Dict(state_->copy()); }

  /// Leaves an entry that is there already.
  std::pair<iterator, bool> insert(const Key& key, const Mapped& item) const { return put(key, item, false); }
  std::pair<iterator, bool> insert_or_assign(const Key& key, const Mapped& item) const { return put(key, item, true); }
  void erase(iterator entry) const { state_->erase(entry.place_); }
  size_t erase(const Key& key) const {
    const iterator found = find(key);
    if (found == end()) return 0;
    erase(found);
    return 1;
  }
  void clear() const { state_->clear(); }
  void reserve(size_t /*count*/) const {}

  const intrusive_ptr<State>& state() const { return state_; }

 private:
  std::pair<iterator, bool> put(const Key& key, const Mapped& item, bool overwrite) const {
    const auto [place, is_new] = state_->insert(key, item, overwrite);
    return {{state_.get(), place}, is_new};
  }

  intrusive_ptr<State> state_;
};

template <class Key, class Mapped>
std::ostream& operator<<(std::ostream& stream, const Dict<Key, Mapped>& dict) {
  return stream << IValue(dict);
}

namespace impl {

using GenericList = List<IValue>;
using GenericDict = Dict<IValue, IValue>;

template <class T>
List<T> toTypedList(const GenericList& list) {
  return IValue(list.state()).to<List<T>>();
}

template <class T>
GenericList toList(const List<T>& list) {
  return GenericList(list.state());
}

template <class Key, class Mapped>
Dict<Key, Mapped> toTypedDict(const GenericDict& dict) {
  return IValue(dict.state()).to<Dict<Key, Mapped>>();
}

template <class Key, class Mapped>
GenericDict toGenericDict(const Dict<Key, Mapped>& dict) {
  return GenericDict(dict.state());
}

}  // namespace impl
}  // namespace c10
