#pragma once

#include <modelrun/libtorch/functions.h>

/// The part of torch::nn::functional that programs use before and after a model.
namespace modelrun::libtorch {

/// torch::kBilinear and its like, by the name that Python has for each.
struct Mode {
  std::string_view name;
};

}  // namespace modelrun::libtorch

/// A field with libtorch's getter and chaining setter.
#define MODELRUN_OPTION(Type, name, ...)                             \
  std::type_identity_t<Type> name##_{__VA_ARGS__};                   \
  const std::type_identity_t<Type>& name() const { return name##_; } \
  auto& name(const Type& value) {                                    \
    name##_ = value;                                                 \
    return *this;                                                    \
  }

namespace torch {

inline constexpr modelrun::libtorch::Mode kNearest{"nearest"}, kNearestExact{"nearest-exact"}, kLinear{"linear"},
    kBilinear{"bilinear"}, kBicubic{"bicubic"}, kTrilinear{"trilinear"}, kArea{"area"}, kConstant{"constant"},
    kReflect{"reflect"}, kReplicate{"replicate"}, kCircular{"circular"}, kZeros{"zeros"}, kBorder{"border"},
    kReflection{"reflection"};

namespace nn::functional {

struct InterpolateFuncOptions {
  MODELRUN_OPTION(std::optional<std::vector<int64_t>>, size)
  MODELRUN_OPTION(std::optional<std::vector<double>>, scale_factor)
  MODELRUN_OPTION(modelrun::libtorch::Mode, mode, kNearest)
  MODELRUN_OPTION(std::optional<bool>, align_corners)
  MODELRUN_OPTION(std::optional<bool>, recompute_scale_factor)
  MODELRUN_OPTION(bool, antialias)
};

struct GridSampleFuncOptions {
  MODELRUN_OPTION(modelrun::libtorch::Mode, mode, kBilinear)
  MODELRUN_OPTION(modelrun::libtorch::Mode, padding_mode, kZeros)
  MODELRUN_OPTION(std::optional<bool>, align_corners)
};

struct PadFuncOptions {
  PadFuncOptions(std::vector<int64_t> amounts) : pad_(std::move(amounts)) {}
  MODELRUN_OPTION(std::vector<int64_t>, pad)
  MODELRUN_OPTION(modelrun::libtorch::Mode, mode, kConstant)
  MODELRUN_OPTION(double, value)
};

struct SoftmaxFuncOptions {
  SoftmaxFuncOptions(int64_t along) : dim_(along) {}
  MODELRUN_OPTION(int64_t, dim)
  MODELRUN_OPTION(std::optional<ScalarType>, dtype)
};
using LogSoftmaxFuncOptions = SoftmaxFuncOptions;

struct NormalizeFuncOptions {
  MODELRUN_OPTION(double, p, 2)
  MODELRUN_OPTION(int64_t, dim, 1)
  MODELRUN_OPTION(double, eps, 1e-12)
};

struct CosineSimilarityFuncOptions {
  MODELRUN_OPTION(int64_t, dim, 1)
  MODELRUN_OPTION(double, eps, 1e-8)
};

struct ReLUFuncOptions {
  ReLUFuncOptions(bool in_place = false) : inplace_(in_place) {}
  MODELRUN_OPTION(bool, inplace)
};

struct MaxPool2dFuncOptions {
  MaxPool2dFuncOptions(const modelrun::Ints& window) : kernel_size_(window), stride_(window) {}
  MODELRUN_OPTION(modelrun::Ints, kernel_size)
  MODELRUN_OPTION(modelrun::Ints, stride)
  MODELRUN_OPTION(modelrun::Ints, padding, 0)
  MODELRUN_OPTION(modelrun::Ints, dilation, 1)
  MODELRUN_OPTION(bool, ceil_mode)
};

struct AvgPool2dFuncOptions {
  AvgPool2dFuncOptions(const modelrun::Ints& window) : kernel_size_(window), stride_(window) {}
  MODELRUN_OPTION(modelrun::Ints, kernel_size)
  MODELRUN_OPTION(modelrun::Ints, stride)
  MODELRUN_OPTION(modelrun::Ints, padding, 0)
  MODELRUN_OPTION(bool, ceil_mode)
  MODELRUN_OPTION(bool, count_include_pad, true)
  MODELRUN_OPTION(std::optional<int64_t>, divisor_override)
};

struct Conv2dFuncOptions {
  MODELRUN_OPTION(Tensor, bias)
  MODELRUN_OPTION(modelrun::Ints, stride, 1)
  MODELRUN_OPTION(modelrun::Ints, padding, 0)
  MODELRUN_OPTION(modelrun::Ints, dilation, 1)
  MODELRUN_OPTION(int64_t, groups, 1)
};
using Conv1dFuncOptions = Conv2dFuncOptions;

MODELRUN_API Tensor interpolate(const Tensor& x, const InterpolateFuncOptions& options = {});
MODELRUN_API Tensor grid_sample(const Tensor& x, const Tensor& grid, const GridSampleFuncOptions& options = {});
MODELRUN_API Tensor pad(const Tensor& x, const PadFuncOptions& options);
MODELRUN_API Tensor softmax(const Tensor& x, const SoftmaxFuncOptions& options);
MODELRUN_API Tensor log_softmax(const Tensor& x, const LogSoftmaxFuncOptions& options);
MODELRUN_API Tensor normalize(const Tensor& x, const NormalizeFuncOptions& options = {});
MODELRUN_API Tensor cosine_similarity(const Tensor& a, const Tensor& b,
                                      const CosineSimilarityFuncOptions& options = {});
MODELRUN_API Tensor relu(const Tensor& x, const ReLUFuncOptions& options = {});
MODELRUN_API Tensor max_pool2d(const Tensor& x, const MaxPool2dFuncOptions& options);
MODELRUN_API Tensor avg_pool2d(const Tensor& x, const AvgPool2dFuncOptions& options);
MODELRUN_API Tensor conv1d(const Tensor& x, const Tensor& weight, const Conv1dFuncOptions& options = {});
MODELRUN_API Tensor conv2d(const Tensor& x, const Tensor& weight, const Conv2dFuncOptions& options = {});

#ifndef MODELRUN_NO_TYPED_API
using at::gelu;
using at::linear;
using at::mish;
using at::one_hot;
using at::silu;
#endif

}  // namespace nn::functional

#ifndef MODELRUN_NO_TYPED_API
namespace data::transforms {

/// Takes each channel's mean away from an image, and divides by its deviation.
template <class Target = Tensor>
struct Normalize {
  Normalize(ArrayRef<double> means, ArrayRef<double> deviations)
      : mean(torch::tensor(means, kFloat).view({-1, 1, 1})),
        stddev(torch::tensor(deviations, kFloat).view({-1, 1, 1})) {}
  Tensor operator()(const Tensor& image) const { return (image - mean) / stddev; }

  Tensor mean;
  Tensor stddev;
};

}  // namespace data::transforms
#endif

}  // namespace torch

#undef MODELRUN_OPTION
