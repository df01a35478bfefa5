#include <fmt/ranges.h>

#include <algorithm>

#include "core/base/check.h"

namespace modelrun {

Shape& Shape::operator=(const Shape& other) {
  if (this != &other) assign(other.data_, other.size_);
  return *this;
}

Shape& Shape::operator=(Shape&& other) noexcept {
  if (this == &other) return *this;
  free_heap();
  data_ = inline_;
  capacity_ = kInline;
  take(other);
  return *this;
}

Shape Shape::filled(size_t count, int64_t value) {
  Shape result;
  if (count > result.capacity_) result.grow(count);
  result.size_ = static_cast<uint32_t>(count);
  std::fill_n(result.data_, count, value);
  return result;
}

void Shape::append(const Shape& other) {
  for (size_t index = 0, count = other.size(); index < count; ++index) push_back(other[index]);
}

void Shape::insert_at(size_t index, int64_t value) {
  push_back(value);
  std::rotate(begin() + index, end() - 1, end());
}

void Shape::erase_at(size_t index) {
  std::copy(begin() + index + 1, end(), begin() + index);
  --size_;
}

int64_t Shape::product() const {
  int64_t result = 1;
  for (const int64_t value : *this) result = checked_mul(result, value);
  return result;
}

std::string Shape::str() const { return fmt::format("[{}]", fmt::join(begin(), end(), ", ")); }

bool Shape::operator==(const Shape& other) const {
  if (size_ != other.size_) return false;
  for (uint32_t index = 0; index < size_; ++index) {
    if (data_[index] != other.data_[index]) return false;
  }
  return true;
}

void Shape::assign(const int64_t* values, size_t count) {
  if (count > capacity_) grow(count);
  size_ = static_cast<uint32_t>(count);
  // Usually too few for a call to memcpy to pay, which a plain loop would be compiled into.
  for (size_t index = 0; index < kInline; ++index) {
    if (index == count) return;
    data_[index] = values[index];
  }
  std::copy(values + kInline, values + count, data_ + kInline);
}

void Shape::take(Shape& other) noexcept {
  size_ = std::exchange(other.size_, 0);
  if (other.data_ == other.inline_) {
    std::memcpy(inline_, other.inline_, sizeof(inline_));
  } else {
    data_ = std::exchange(other.data_, other.inline_);
    capacity_ = std::exchange(other.capacity_, kInline);
  }
}

void Shape::grow(size_t capacity) {
  MODELRUN_CHECK(capacity <= INT32_MAX, "a list of {} sizes is too long", capacity);
  capacity = std::max(capacity, size_t{2} * capacity_);
  auto* larger = static_cast<int64_t*>(cached_allocate(capacity * sizeof(int64_t)));
  std::copy_n(data_, size_, larger);
  free_heap();
  data_ = larger;
  capacity_ = static_cast<uint32_t>(capacity);
}

}  // namespace modelrun
