#include "backends/gpu/library.h"

#include <modelrun/error.h>

#include "core/tensor/layout.h"

namespace modelrun::gpu {
namespace {

/// What a library might do of an epilogue, from the most to nothing.
CachedVector<Fusion> fusions_for(const Epilogue& epilogue, DType dtype) {
  const Activation& activation = epilogue.activation;
  const bool adds_first = epilogue.residual.defined() && (!epilogue.residual_last || !activation);
  const Fusion sums{.has_bias = epilogue.bias.defined(),
                    .has_addend = adds_first && is_aligned_for_library(epilogue.residual)};
  Fusion all = sums;
  if (sums.has_bias && sums.has_addend == adds_first) {
    if (activation == kRelu) all.function = Fusion::Function::Relu;
    // The library's tanh need not be good to float32.
    if (activation.kind == Activation::Kind::GeluTanh && is_half(dtype)) all.function = Fusion::Function::GeluTanh;
  }
  CachedVector<Fusion> fusions{all, sums, Fusion()};
  fusions.erase(std::unique(fusions.begin(), fusions.end()), fusions.end());
  return fusions;
}

Epilogue left_after(Fusion fusion, Epilogue epilogue) {
  if (fusion.has_bias) epilogue.bias = {};
  if (fusion.has_addend) epilogue.residual = {};
  if (fusion.function != Fusion::Function::None) epilogue.activation = {};
  return epilogue;
}

/// Runs of a problem on operands of zeros, which can be made long after its real operands are gone.
struct Trial {
  Buffers buffers_in(const Tensor& blank, const Tensor& bias, const Tensor& out) const {
    return {.operands = {blank.raw_data(), blank.raw_data()},
            .bias = fusion.has_bias ? bias.raw_data() : nullptr,
            .addend = fusion.has_addend ? blank.raw_data() : nullptr,
            .out = out.raw_data()};
  }

  /// Neither library promises that its ReLU passes NaN and infinity on, so a plan that has one is tried with both as
  /// its bias.
  bool operator()(const std::shared_ptr<const Plan>& plan) const {
    if (fusion.function != Fusion::Function::Relu) return true;
    const Tensor blank = zeros({extent}, dtype, stream->device());
    const Tensor out = empty_like(blank);
    return std::ranges::all_of(std::array{NAN, INFINITY}, [&](float special) {
      const Tensor bias = full({channels}, special, dtype, stream->device());
      if (!stream->run(problem, plan, buffers_in(blank, bias, out))) return false;
      const auto result = out.select(0, 0).item<float>();
      return std::isnan(special) ? std::isnan(result) : result == special;
    });
  }

  void tune() const {
    // Timing captures graphs, and so has their hazard.
    if (secure_getenv("MODELRUN_GPU_NO_TUNING") != nullptr || secure_getenv("MODELRUN_GPU_NO_GRAPHS") != nullptr)
      return;
    try {
      const Tensor blank = zeros({extent}, dtype, stream->device());
      const Tensor out = empty_like(blank);
      stream->tune(problem, buffers_in(blank, blank, out), *this);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
      // With no room for a trial the first plan stays. Any other failure is met again when the call goes on.
    }
  }

  Stream* stream;
  Problem problem;
  Fusion fusion;
  DType dtype;
  /// The most elements that an operand or the result spans.
  int64_t extent;
  int64_t channels;
};

int64_t extent_of(const Tensor& tensor) { return storage_extent(tensor.sizes(), tensor.strides()); }

void launch_epilogue(Stream& stream, const Tensor& input, const Epilogue& epilogue, const Tensor& out,
                     int64_t channels) {
  const auto suits = [&](const Tensor& operand) {
    return !operand.defined() || (operand.dtype() == out.dtype() && is_aligned_for_library(operand));
  };
  const bool is_paired = is_half(out.dtype()) && channels % (2 * kQuad) == 0 && suits(input) && suits(out) &&
                         suits(epilogue.bias) && suits(epilogue.residual);
  const int64_t row_threads = divide_up(channels, is_paired ? 2 * kQuad : kQuad);
  stream.launch(ApplyEpilogue{out.numel() / channels * row_threads, row_threads, is_paired, stream.array(input),
                              epilogue_output(stream, epilogue, out, channels)});
}

}  // namespace

bool is_aligned_for_library(const Tensor& tensor) {
  return reinterpret_cast<uintptr_t>(tensor.raw_data()) % kLibraryAlignment == 0;
}

Tensor aligned_for_library(const Tensor& tensor) {
  return !tensor.defined() || is_aligned_for_library(tensor) ? tensor : tensor.clone();
}

EpilogueOutput epilogue_output(const Stream& stream, const Epilogue& epilogue, const Tensor& out, int64_t channels) {
  return {stream.array(out), epilogue.map([&](const Tensor& operand) { return stream.array(operand); }), channels};
}

bool run_with_epilogue(Stream& stream, FunctionRef<Problem(Fusion)> problem_with, const Tensor& first,
                       const Tensor& second, const Epilogue& epilogue, const Tensor& out, int64_t channels) {
  const Tensor bias = aligned_for_library(epilogue.bias);
  for (const Fusion fusion : fusions_for(epilogue, out.dtype())) {
    Buffers buffers{.operands = {stream.array(first).data, stream.array(second).data},
                    .bias = fusion.has_bias ? stream.array(bias).data : nullptr,
                    .addend = fusion.has_addend ? stream.array(epilogue.residual).data : nullptr};
    const Problem problem = problem_with(fusion);
    const Trial trial{
        &stream, problem, fusion, out.dtype(), std::max({extent_of(first), extent_of(second), out.numel()}), channels};
    const auto plan = stream.plan(problem, trial);
    if (!plan) continue;

    const Epilogue rest = left_after(fusion, epilogue);
    const bool still_reads_out = rest.residual.defined() && rest.residual.raw_data() == out.raw_data();
    const bool is_direct = is_aligned_for_library(out) && !still_reads_out;
    const Tensor result = is_direct ? out : empty({out.numel()}, out.dtype(), out.device());
    buffers.out = stream.array(result).data;
    if (!stream.run(problem, plan, buffers)) continue;
    if (!is_direct || rest.bias.defined() || rest.residual.defined() || rest.activation) {
      launch_epilogue(stream, result, rest, out, channels);
    }
    if (!stream.has_repeated(problem)) stream.when_repeated(problem, [trial] { trial.tune(); });
    return true;
  }
  return false;
}

}  // namespace modelrun::gpu
