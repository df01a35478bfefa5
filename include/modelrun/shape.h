#pragma once

#include <modelrun/ref.h>

#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>
#include <vector>

namespace modelrun {

/// The most dimensions that a tensor may have.
inline constexpr size_t kMaxRank = 64;

/// A vector of int64_t for sizes, strides and dimension lists, which holds the usual few without allocating.
class MODELRUN_API Shape {
 public:
  using value_type = int64_t;
  using iterator = int64_t*;
  using const_iterator = const int64_t*;

  Shape() = default;
  Shape(std::initializer_list<int64_t> values) { assign(values.begin(), values.size()); }
  Shape(const std::vector<int64_t>& values) { assign(values.data(), values.size()); }
  Shape(std::span<const int64_t> values) { assign(values.data(), values.size()); }
  Shape(const Shape& other) { assign(other.data_, other.size_); }
  Shape(Shape&& other) noexcept { take(other); }
  Shape& operator=(const Shape& other);
  Shape& operator=(Shape&& other) noexcept;
  ~Shape() { free_heap(); }

  static Shape filled(size_t count, int64_t value);
  operator std::vector<int64_t>() const { return {begin(), end()}; }

  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  int64_t* data() { return data_; }
  const int64_t* data() const { return data_; }
  int64_t* begin() { return data_; }
  int64_t* end() { return data_ + size_; }
  const int64_t* begin() const { return data_; }
  const int64_t* end() const { return data_ + size_; }
  int64_t& operator[](size_t index) { return data_[index]; }
  int64_t operator[](size_t index) const { return data_[index]; }
  int64_t front() const { return data_[0]; }
  int64_t& back() { return data_[size_ - 1]; }
  int64_t back() const { return data_[size_ - 1]; }
  /// The entries from `first` up to, and without, `last`.
  Shape slice(size_t first, size_t last) const { return std::span<const int64_t>(data_ + first, last - first); }

  void push_back(int64_t value) {
    if (size_ == capacity_) grow(size_ + size_t{1});
    data_[size_++] = value;
  }
  void pop_back() { --size_; }
  void append(const Shape& other);
  void insert_at(size_t index, int64_t value);
  void erase_at(size_t index);

  /// Throws if the product overflows.
  int64_t product() const;
  /// "[2, 3]".
  std::string str() const;
  bool operator==(const Shape& other) const;

 private:
  static constexpr uint32_t kInline = 6;

  void assign(const int64_t* values, size_t count);
  void take(Shape& other) noexcept;
  void grow(size_t capacity);
  void free_heap() noexcept {
    if (data_ != inline_) cached_free(data_, capacity_ * sizeof(int64_t));
  }

  int64_t* data_ = inline_;
  uint32_t size_ = 0;
  uint32_t capacity_ = kInline;
  int64_t inline_[kInline];
};

}  // namespace modelrun
