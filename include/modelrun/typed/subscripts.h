#pragma once

#include <modelrun/tensor.h>
#include <modelrun/typed/parameters.h>

namespace modelrun {

/// Python's `start:stop:step`. An end that is `{}` is open.
struct Slice {
  Slice() = default;
  explicit Slice(std::optional<int64_t> first, std::optional<int64_t> end = {}, int64_t stride = 1)
      : start(first), stop(end), step(stride) {}

  std::optional<int64_t> start;
  std::optional<int64_t> stop;
  int64_t step = 1;
};

/// One item of a subscript: an int, a Slice, a bool, a tensor of indices, a mask, kNewAxis or kEllipsis.
class Index {
 public:
  enum class Kind : uint8_t { Position, Slice, Bool, Tensor, NewAxis, Ellipsis };

  template <std::integral T>
  Index(T value) : kind_(std::same_as<T, bool> ? Kind::Bool : Kind::Position), position_(static_cast<int64_t>(value)) {}
  Index(const Slice& slice) : kind_(Kind::Slice), slice_(slice) {}
  Index(Tensor tensor) : kind_(Kind::Tensor), tensor_(std::move(tensor)) {}
  template <Kind Which>
  Index(std::integral_constant<Kind, Which> /*marker*/) : kind_(Which) {}

  Kind kind() const { return kind_; }
  /// 0 or 1 for a bool.
  int64_t position() const { return position_; }
  const Slice& slice() const { return slice_; }
  const Tensor& tensor() const { return tensor_; }

 private:
  Kind kind_;
  int64_t position_ = 0;
  Slice slice_;
  Tensor tensor_;
};

/// Python's `None` and `...` in a subscript.
inline constexpr std::integral_constant<Index::Kind, Index::Kind::NewAxis> kNewAxis;
inline constexpr std::integral_constant<Index::Kind, Index::Kind::Ellipsis> kEllipsis;

/// `tensor[indices]`: a view, unless there is a bool or a tensor among the indices.
MODELRUN_API Tensor get_item(const Tensor& tensor, std::span<const Index> indices);
/// `tensor[indices] = value`.
MODELRUN_API void set_item(const Tensor& tensor, std::span<const Index> indices, const Tensor& value);
MODELRUN_API void set_item(const Tensor& tensor, std::span<const Index> indices, const Scalar& value);

}  // namespace modelrun
