#include "backends/gpu/library.h"

#include "core/dispatch/context.h"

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

/// Neither library promises that its ReLU passes NaN on, so each plan that has one is tried with a bias of NaN.
bool keeps_nan(Stream& stream, const std::shared_ptr<const Plan>& plan, Buffers buffers, const Tensor& out,
               int64_t channels) {
  const Tensor bias = full({channels}, NAN, out.dtype(), out.device());
  const Tensor trial = empty({out.numel()}, out.dtype(), out.device());
  buffers.bias = bias.raw_data();
  buffers.out = trial.raw_data();
  stream.run(plan, buffers);
  return std::isnan(trial.select(0, 0).item<double>());
}

}  // namespace

bool is_aligned_for_library(const Tensor& tensor) {
  return reinterpret_cast<uintptr_t>(tensor.raw_data()) % kLibraryAlignment == 0;
}

Tensor aligned_for_library(const Tensor& tensor) {
  return !tensor.defined() || is_aligned_for_library(tensor) ? tensor : tensor.clone();
}

std::shared_ptr<const Plan> plan_for(Stream& stream, const Problem& problem,
                                     FunctionRef<bool(const std::shared_ptr<const Plan>&)> accepts) {
  if (std::optional<std::shared_ptr<const Plan>> known = stream.state().plans.find(problem)) return *known;
  stream.require_host();
  count_event(&Counters::kernels_created);
  std::shared_ptr<const Plan> plan = stream.queue().plan(problem);
  if (plan && !accepts(plan)) plan = nullptr;
  stream.state().plans.insert(problem, plan);
  return plan;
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
    const auto plan = plan_for(stream, problem_with(fusion), [&](const std::shared_ptr<const Plan>& fresh) {
      return fusion.function != Fusion::Function::Relu || keeps_nan(stream, fresh, buffers, out, channels);
    });
    if (!plan) continue;

    const Epilogue rest = left_after(fusion, epilogue);
    const bool still_reads_out = rest.residual.defined() && rest.residual.raw_data() == out.raw_data();
    const bool is_direct = is_aligned_for_library(out) && !still_reads_out;
    const Tensor result = is_direct ? out : empty({out.numel()}, out.dtype(), out.device());
    buffers.out = stream.array(result).data;
    stream.run(plan, buffers);
    if (!is_direct || rest.bias.defined() || rest.residual.defined() || rest.activation) {
      stream.launch(ApplyEpilogue{out.numel() / channels * divide_up(channels, kQuad), stream.array(result),
                                  epilogue_output(stream, rest, out, channels)});
    }
    return true;
  }
  return false;
}

}  // namespace modelrun::gpu
