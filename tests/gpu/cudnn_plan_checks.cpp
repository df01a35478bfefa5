// Has the real cuDNN build the plans of ResNet-50, MobileNetV2, BERT, ViT, GPT-2 and Whisper for an H100, from that
// card's published figures. No plan is run.

#include <gmock/gmock.h>

#include <fstream>
#include <set>
#include <sstream>

#include "backends/cuda/cudnn_plans.h"
#include "backends/gpu/convolution_layout.h"

namespace modelrun::cuda {
namespace {

using gpu::Fusion;

constexpr Fusion kBias{.has_bias = true};
constexpr Fusion kBiasAndRelu{.has_bias = true, .function = Fusion::Function::Relu};
constexpr Fusion kResidual{.has_bias = true, .has_addend = true};
constexpr Fusion kResidualAndRelu{.has_bias = true, .has_addend = true, .function = Fusion::Function::Relu};

const CudnnTarget& h100() {
  static const CudnnTarget target{.description = (std::stringstream() << std::ifstream(MODELRUN_H100).rdbuf()).str(),
                                  .architecture = 90};
  return target;
}

struct Layer {
  int64_t inputs;
  int64_t outputs;
  /// Of the input, along each axis.
  int64_t size;
  int64_t kernel;
  int64_t stride;
  Fusion fusion;
  size_t axes = 2;
  int64_t groups = 1;
  bool transposed = false;
};

gpu::ConvolutionProblem problem_of(const Layer& layer, int64_t batch, DType dtype) {
  const auto sizes = [&](int64_t first, int64_t second, int64_t rest) {
    Shape all{first, second};
    all.append(Shape::filled(layer.axes, rest));
    return all;
  };
  const Shape padding = Shape::filled(layer.axes, layer.kernel % 2 == 0 ? 0 : layer.kernel / 2);
  ConvolutionGeometry geometry{Shape::filled(layer.axes, layer.stride),
                               padding,
                               padding,
                               Shape::filled(layer.axes, 1),
                               layer.groups,
                               layer.transposed};
  Shape input = sizes(batch, layer.inputs, layer.size);
  Shape output = sizes(batch, layer.outputs, layer.size / layer.stride);
  if (layer.transposed) {
    std::swap(input, output);
    // With the output padding that undoes the plain convolution's rounding.
    geometry.end_padding = Shape::filled(layer.axes, layer.kernel - layer.stride - padding[0]);
  }
  const Shape weight = sizes(layer.outputs, layer.inputs / layer.groups, layer.kernel);
  gpu::ConvolutionProblem problem = gpu::describe_convolution(dtype, input, weight, output, geometry).value();
  problem.fusion = layer.fusion;
  return problem;
}

void expect_plan(const gpu::ConvolutionProblem& problem) {
  std::string refusal;
  EXPECT_EQ(plan_convolution(h100(), problem, 1, &refusal).size(), 1)
      << dtype_name(problem.dtype) << ' ' << ::testing::PrintToString(problem.input) << " by "
      << ::testing::PrintToString(problem.weight) << ": " << refusal.substr(0, 500);
}

void expect_plans(const std::vector<Layer>& layers) {
  for (const Layer& layer : layers) {
    expect_plan(problem_of(layer, 1, DType::Float32));
    expect_plan(problem_of(layer, 1, DType::BFloat16));
    expect_plan(problem_of(layer, 1, DType::Float16));
    expect_plan(problem_of(layer, 64, DType::Float16));
    // What the backend asks for next if the ReLU loses NaN.
    Layer without_relu = layer;
    without_relu.fusion.function = Fusion::Function::None;
    if (without_relu.fusion != layer.fusion) expect_plan(problem_of(without_relu, 64, DType::Float16));
  }
}

TEST(CudnnPlans, ResNet50) {
  std::vector<Layer> layers{{3, 64, 224, 7, 2, kBiasAndRelu}};
  for (int64_t width = 64, inputs = 64, size = 56; width <= 512; inputs = 4 * width, width *= 2) {
    const int64_t stride = width == 64 ? 1 : 2;
    layers.push_back({inputs, width, size, 1, 1, kBiasAndRelu});
    layers.push_back({width, width, size, 3, stride, kBiasAndRelu});
    // Either branch of a stage's first block may be the one that takes the sum.
    layers.push_back({inputs, 4 * width, size, 1, stride, kBias});
    layers.push_back({inputs, 4 * width, size, 1, stride, kResidualAndRelu});
    size /= stride;
    layers.push_back({width, 4 * width, size, 1, 1, kBias});
    layers.push_back({width, 4 * width, size, 1, 1, kResidualAndRelu});
    layers.push_back({4 * width, width, size, 1, 1, kBiasAndRelu});
    layers.push_back({width, width, size, 3, 1, kBiasAndRelu});
  }
  expect_plans(layers);
}

/// Its depthwise convolutions and its ReLU6 are kernels of ours.
TEST(CudnnPlans, MobileNetV2) {
  std::vector<Layer> layers{{3, 32, 224, 3, 2, kBias}, {32, 16, 112, 1, 1, kBias}, {320, 1280, 7, 1, 1, kBias}};
  int64_t inputs = 16;
  int64_t size = 112;
  for (const auto& [outputs, stride] : {std::pair{24, 2}, {32, 2}, {64, 2}, {96, 1}, {160, 2}, {320, 1}}) {
    layers.push_back({inputs, 6 * inputs, size, 1, 1, kBias});
    size /= stride;
    layers.push_back({6 * inputs, outputs, size, 1, 1, kBias});
    inputs = outputs;
    if (outputs == 320) break;
    layers.push_back({inputs, 6 * inputs, size, 1, 1, kBias});
    layers.push_back({6 * inputs, outputs, size, 1, 1, kResidual});
  }
  expect_plans(layers);
}

TEST(CudnnPlans, VitPatchesAndWhisperFrames) {
  expect_plans({{3, 768, 224, 16, 16, kBias}, {80, 384, 3000, 3, 1, kBias, 1}, {384, 384, 3000, 3, 2, kBias, 1}});
}

TEST(CudnnPlans, GroupedThreeDimensionalAndTransposed) {
  expect_plans(
      {{128, 128, 28, 3, 1, kBiasAndRelu, 2, 32}, {16, 32, 16, 3, 1, {}, 3}, {32, 64, 28, 3, 2, {}, 2, 1, true}});
}

std::set<std::string> engines_for(const gpu::ConvolutionProblem& problem, int most) {
  std::set<std::string> names;
  for (const auto& plan : plan_convolution(h100(), problem, most))
    names.insert(dynamic_cast<const CudnnPlan&>(*plan).engine_name());
  return names;
}

TEST(CudnnPlans, Tf32IsChosenOnlyOnRequest) {
  gpu::ConvolutionProblem problem = problem_of({256, 256, 14, 3, 1, kBiasAndRelu}, 64, DType::Float32);
  const std::set<std::string> strict = engines_for(problem, 5);
  problem.allow_tf32 = true;
  EXPECT_FALSE(strict.contains(*engines_for(problem, 1).begin()));
}

TEST(CudnnPlans, ThereAreSeveralToTime) {
  EXPECT_GT(engines_for(problem_of({256, 256, 14, 3, 1, kBiasAndRelu}, 64, DType::Float16), 5).size(), 1);
}

/// Heads of 64 that lie side by side, as a linear layer leaves them.
gpu::HeadLayout interleaved(int64_t batch, int64_t heads, int64_t length) {
  return {{batch, heads, length, 64}, {length * heads * 64, 64, heads * 64, 1}};
}

gpu::HeadLayout contiguous(int64_t batch, int64_t heads, int64_t rows, int64_t columns) {
  const int64_t padded = (columns + 7) / 8 * 8;
  return {{batch, heads, rows, columns}, {heads * rows * padded, rows * padded, padded, 1}};
}

void expect_attention(DType dtype, const gpu::HeadLayout& query, const gpu::HeadLayout& key, bool masked, bool causal) {
  const gpu::HeadLayout bias = contiguous(query.sizes[0], 1, query.sizes[2], key.sizes[2]);
  std::string refusal;
  EXPECT_EQ(plan_attention(h100(), {dtype, query, key, key, query, masked, bias, 0.125F, causal}, &refusal).size(), 1)
      << refusal.substr(0, 500);
}

TEST(CudnnPlans, BertAttention) {
  expect_attention(DType::Float16, interleaved(64, 12, 128), interleaved(64, 12, 128), true, false);
  expect_attention(DType::BFloat16, interleaved(1, 12, 37), interleaved(1, 12, 37), true, false);
}

TEST(CudnnPlans, VitAttention) {
  expect_attention(DType::Float16, interleaved(1, 12, 197), interleaved(1, 12, 197), false, false);
}

/// A decoding step is a kernel of ours.
TEST(CudnnPlans, Gpt2Prompt) {
  expect_attention(DType::Float16, interleaved(1, 12, 20), contiguous(1, 12, 256, 64), true, false);
  expect_attention(DType::Float16, interleaved(1, 12, 64), interleaved(1, 12, 64), false, true);
}

TEST(CudnnPlans, WhisperAttention) {
  expect_attention(DType::Float16, interleaved(1, 6, 1500), interleaved(1, 6, 1500), false, false);
  expect_attention(DType::Float16, interleaved(1, 6, 20), contiguous(1, 6, 1500, 64), false, false);
}

}  // namespace
}  // namespace modelrun::cuda
