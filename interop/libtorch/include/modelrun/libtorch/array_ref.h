#pragma once

#include <modelrun/libtorch/error.h>
#include <modelrun/ref.h>

#include <algorithm>
#include <complex>
#include <optional>

/// Small vocabulary types.
namespace c10 {

using std::complex;
using std::make_optional;
using std::nullopt;
using std::nullopt_t;
using std::optional;
using std::string_view;

template <class T>
using intrusive_ptr = modelrun::Ref<T>;

/// Borrows a run of items.
template <class T>
class ArrayRef {
 public:
  using value_type = T;
  using size_type = size_t;
  using iterator = const T*;
  using const_iterator = const T*;

  constexpr ArrayRef() = default;
  constexpr ArrayRef(const T& only) : first_(&only), count_(1) {}
  constexpr ArrayRef(const T* first, size_t count) : first_(first), count_(count) {}
  constexpr ArrayRef(const T* first, const T* last) : first_(first), count_(last - first) {}
  constexpr ArrayRef(const std::initializer_list<T>& items) : first_(std::data(items)), count_(items.size()) {}
  template <class Container>
  constexpr ArrayRef(const Container& items)
    requires std::convertible_to<decltype(std::data(items)), const T*> && requires { std::size(items); }
      : first_(std::data(items)), count_(std::size(items)) {}

  constexpr const T* data() const { return first_; }
  constexpr size_t size() const { return count_; }
  constexpr bool empty() const { return count_ == 0; }
  constexpr const T* begin() const { return first_; }
  constexpr const T* end() const { return first_ + count_; }
  constexpr const T* cbegin() const { return begin(); }
  constexpr const T* cend() const { return end(); }
  constexpr auto rbegin() const { return std::reverse_iterator(end()); }
  constexpr auto rend() const { return std::reverse_iterator(begin()); }

  constexpr const T& operator[](size_t index) const { return first_[index]; }
  const T& at(size_t index) const {
    TORCH_CHECK(index < count_, "ArrayRef: invalid index Index = ", index, "; Length = ", count_);
    return first_[index];
  }
  const T& front() const { return at(0); }
  const T& back() const { return at(count_ - 1); }
  ArrayRef slice(size_t first, size_t count) const {
    TORCH_CHECK(first <= count_ && count <= count_ - first, "ArrayRef: invalid slice of ", count, " items from ", first,
                "; size = ", count_);
    return {first_ + first, count};
  }
  ArrayRef slice(size_t first) const { return slice(first, count_ - std::min(first, count_)); }
  std::vector<T> vec() const { return std::vector<T>(begin(), end()); }

  bool equals(ArrayRef other) const { return std::equal(begin(), end(), other.begin(), other.end()); }
  friend bool operator==(ArrayRef a, ArrayRef b) { return a.equals(b); }

 private:
  const T* first_ = nullptr;
  size_t count_ = 0;
};

template <class T>
std::ostream& operator<<(std::ostream& stream, ArrayRef<T> items) {
  stream << '[';
  for (size_t index = 0; index < items.size(); ++index) stream << (index > 0 ? ", " : "") << items[index];
  return stream << ']';
}

/// An ArrayRef or nothing, which a braced list converts to.
template <class T>
class OptionalArrayRef : public std::optional<ArrayRef<T>> {
 public:
  OptionalArrayRef() = default;
  OptionalArrayRef(std::nullopt_t /*none*/) {}
  OptionalArrayRef(const T& only) { this->emplace(only); }
  OptionalArrayRef(const std::initializer_list<T>& items) { this->emplace(items); }
  template <class Container>
  OptionalArrayRef(const Container& items)
    requires std::convertible_to<decltype(std::data(items)), const T*>
  {
    this->emplace(items);
  }
  template <class Container>
  OptionalArrayRef(const std::optional<Container>& items) {
    if (items) this->emplace(*items);
  }
};

/// Has libtorch's meaning, though not its room for `Inline` items.
template <class T, unsigned Inline = 0>
struct SmallVector : std::vector<T> {
  using std::vector<T>::vector;
  explicit SmallVector(ArrayRef<T> items) : std::vector<T>(items.begin(), items.end()) {}
};

template <class T, unsigned Inline>
std::ostream& operator<<(std::ostream& stream, const SmallVector<T, Inline>& items) {
  return stream << ArrayRef<T>(items);
}

template <class Container>
int64_t multiply_integers(const Container& items) {
  int64_t product = 1;
  for (const int64_t item : items) product *= item;
  return product;
}

using DimVector = SmallVector<int64_t>;
using IntArrayRef = ArrayRef<int64_t>;
using OptionalIntArrayRef = OptionalArrayRef<int64_t>;

/// What irange() returns. It is its own iterator.
template <class T>
struct IntegerRange {
  T next;
  T last;

  IntegerRange begin() const { return *this; }
  std::default_sentinel_t end() const { return {}; }
  T operator*() const { return next; }
  void operator++() { ++next; }
  bool operator==(std::default_sentinel_t /*end*/) const { return next >= last; }
};

template <std::integral First, std::integral T>
IntegerRange<T> irange(First first, T last) {
  return {static_cast<T>(first), last};
}

template <std::integral T>
IntegerRange<T> irange(T last) {
  return {0, last};
}

}  // namespace c10

// libtorch prints the standard sequences, and programs count on it.
namespace std {

template <class T, class Allocator>
ostream& operator<<(ostream& stream, const vector<T, Allocator>& items) {
  constexpr size_t kMaxShown = 100;
  for (size_t index = 0; index < min(items.size(), kMaxShown); ++index)
    stream << (index > 0 ? " " : "") << items[index];
  return items.size() > kMaxShown ? stream << " ..." : stream;
}

}  // namespace std
