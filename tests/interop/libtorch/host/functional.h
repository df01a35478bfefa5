#pragma once

#include <torch/data/transforms/tensor.h>
#include <torch/nn/functional.h>

#include "show.h"

inline void functional() {
  namespace F = torch::nn::functional;
  const torch::Tensor image = torch::arange(24.0).sin().view({1, 2, 3, 4});
  const auto sized = F::InterpolateFuncOptions().size(std::vector<int64_t>{2, 5});
  const auto scaled = F::InterpolateFuncOptions().scale_factor(std::vector<double>{1.5, 0.7});
  for (const auto& options : {sized, scaled, F::InterpolateFuncOptions(scaled).recompute_scale_factor(true)}) {
    const auto fresh = [&] { return options; };
    SHOW(F::interpolate(image, options));
    SHOW(F::interpolate(image, fresh().mode(torch::kNearestExact)));
    SHOW(F::interpolate(image, fresh().mode(torch::kArea)));
    SHOW(F::interpolate(image, fresh().mode(torch::kBilinear).align_corners(false)));
    SHOW(F::interpolate(image, fresh().mode(torch::kBicubic).align_corners(true)));
    SHOW(F::interpolate(image, fresh().mode(torch::kBilinear).align_corners(false).antialias(true)));
    FAILS(F::interpolate(image, fresh().mode(torch::kLinear).align_corners(false)));
    FAILS(F::interpolate(image, fresh().align_corners(true)));
  }
  FAILS(F::interpolate(image));
  SHOW(F::grid_sample(
      image, image.permute({0, 2, 3, 1}) * 2,
      F::GridSampleFuncOptions().mode(torch::kNearest).padding_mode(torch::kBorder).align_corners(true)));
  SHOW(F::pad(image, F::PadFuncOptions({1, 0}).value(2)));
  SHOW(F::pad(image, F::PadFuncOptions({1, 0, 0, 2}).mode(torch::kReflect)));
  SHOW(F::softmax(image, 1));
  SHOW(F::log_softmax(image, F::LogSoftmaxFuncOptions(-1).dtype(torch::kDouble)));
  SHOW(F::normalize(image));
  SHOW(F::normalize(image, F::NormalizeFuncOptions().p(1).dim(-1)));
  SHOW(F::cosine_similarity(image, image + 1, F::CosineSimilarityFuncOptions().dim(2)));
  SHOW(F::relu(image) + F::gelu(image) + F::silu(image));
  SHOW(F::one_hot(torch::tensor({2, 0})));
  SHOW(F::max_pool2d(image, F::MaxPool2dFuncOptions(2).ceil_mode(true)));
  SHOW(F::avg_pool2d(image, F::AvgPool2dFuncOptions({3, 2}).stride(1).padding({1, 0})));
  SHOW(F::conv1d(image[0], torch::ones({1, 3, 2}), F::Conv1dFuncOptions().stride(2)));
  SHOW(F::conv2d(image, torch::ones({2, 1, 2, 2}), F::Conv2dFuncOptions().groups(2).padding(1).bias(torch::ones(2))));
  SHOW(torch::data::transforms::Normalize<>({0.5, 0.25}, {2.0, 4.0})(image));
}
