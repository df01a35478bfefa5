#include "backends/attention.h"

#include "backends/gpu/gpu_backend.h"
#include "backends/gpu/kernels/attend.h"
#include "backends/gpu/library.h"
#include "backends/gpu/through_cpu.h"

namespace modelrun::gpu {
namespace {

constexpr int64_t kMaxSingleQueries = 4;
/// cuDNN compiles a kernel for each shape, which less work than this does not repay.
constexpr int64_t kMinLibraryLength = 16;
/// Half-precision elements in kLibraryAlignment.
constexpr int64_t kAlignedElements = kLibraryAlignment / sizeof(Half);

Heads heads_of(const Stream& stream, const Tensor& tensor) {
  if (!tensor.defined()) return {};
  return {stream.array(tensor), tensor.stride(0), tensor.stride(1), tensor.stride(2)};
}

AttentionOperands operands_of(const Stream& stream, const Attention& problem, const Tensor& out) {
  return {.query = heads_of(stream, problem.query),
          .key = heads_of(stream, problem.key),
          .value = heads_of(stream, problem.value),
          .mask = heads_of(stream, problem.mask),
          .out = heads_of(stream, out),
          .heads = out.size(1),
          .sharing = out.size(1) / problem.key.size(1),
          .queries = out.size(2),
          .keys = problem.key.size(2),
          .depth = problem.key.size(3),
          .value_depth = out.size(3),
          .scale = problem.scale,
          .unattended = problem.unattended,
          .causal = problem.causal};
}

int64_t team_count(const Tensor& out, int64_t queries_of_a_team) {
  return out.size(0) * out.size(1) * divide_up(out.size(2), queries_of_a_team) *
         divide_up(out.size(3), kAttentionColumns);
}

void attend_by_tiles(Stream& stream, const Attention& problem, const Tensor& out, const Tensor& wanted = {}) {
  stream.launch(AttendTiles{operands_of(stream, problem, out), heads_of(stream, wanted)},
                {team_count(out, AttendTiles::kQueries), AttendTiles::kMaxLanes});
}

/// Empty unless every row is aligned, and none is repeated.
std::optional<HeadLayout> library_layout(const Tensor& tensor) {
  HeadLayout layout{.sizes = {0, 0, 0, tensor.size(3)}, .strides = {0, 0, 0, 1}};
  int64_t extent = tensor.size(3);
  for (int dim = 2; dim >= 0; --dim) {
    layout.sizes[dim] = tensor.size(dim);
    // cuDNN checks the stride of a dimension of size 1 too.
    layout.strides[dim] = tensor.size(dim) > 1 ? tensor.stride(dim) : extent;
    if (layout.strides[dim] < tensor.size(3) || layout.strides[dim] % kAlignedElements != 0) return std::nullopt;
    extent = std::max(extent, layout.sizes[dim] * layout.strides[dim]);
  }
  return is_aligned_for_library(tensor) ? std::optional(layout) : std::nullopt;
}

/// Room for a mask's distinct rows, each aligned.
Tensor empty_bias(const Tensor& mask, DType dtype) {
  const auto distinct = [&](int64_t dim) { return mask.stride(dim) == 0 ? 1 : mask.size(dim); };
  const int64_t padded = divide_up(mask.size(3), kAlignedElements) * kAlignedElements;
  return empty({distinct(0), distinct(1), mask.size(2), padded}, dtype, mask.device()).narrow(3, 0, mask.size(3));
}

bool suits_library(const Attention& problem) {
  const DType dtype = problem.query.dtype();
  const Tensor& mask = problem.mask;
  const bool takes_mask = !mask.defined() || (!problem.causal && mask.dtype() != DType::Float32);
  return is_half(dtype) && takes_mask && problem.scale > 0 && std::isfinite(problem.scale) &&
         problem.query.size(2) >= kMinLibraryLength && problem.key.size(2) >= kMinLibraryLength &&
         problem.key.size(3) % kAlignedElements == 0 && problem.value.size(3) % kAlignedElements == 0;
}

bool attend_in_library(Stream& stream, const Attention& problem, const Tensor& out) {
  AttentionProblem described{.dtype = out.dtype(), .scale = problem.scale, .causal = problem.causal};
  const Tensor bias = problem.mask.defined() ? empty_bias(problem.mask, out.dtype()) : Tensor();
  described.has_bias = bias.defined();
  for (const auto& [tensor, layout] : {std::pair{&problem.query, &described.query},
                                       {&problem.key, &described.key},
                                       {&problem.value, &described.value},
                                       {&out, &described.out},
                                       {&bias, &described.bias}}) {
    if (!tensor->defined()) continue;
    const std::optional<HeadLayout> found = library_layout(*tensor);
    if (!found) return false;
    *layout = *found;
  }
  const std::shared_ptr<const Plan> plan = plan_for(stream, described);
  if (!plan) return false;

  Tensor unusual_rows;
  if (bias.defined()) {
    unusual_rows = empty(bias.sizes().slice(0, 3), DType::Bool, out.device());
    stream.launch(MaskToBias{heads_of(stream, problem.mask), heads_of(stream, bias), stream.array(unusual_rows),
                             bias.size(1), bias.size(2), bias.size(3)},
                  {unusual_rows.numel(), row_lanes(bias.size(3))});
  }
  stream.run(plan, {.operands = {stream.array(problem.query).data, stream.array(problem.key).data,
                                 stream.array(problem.value).data},
                    .bias = stream.array(bias).data,
                    .out = stream.array(out).data});
  // What cuDNN gives a query that sees no key is not documented, so such rows are computed again.
  if (bias.defined()) attend_by_tiles(stream, problem, out, unusual_rows.expand(out.sizes().slice(0, 3)));
  return true;
}

class GpuAttention final : public AttentionKernels {
 public:
  void attend(const Attention& problem, const Tensor& out) const override {
    const double flops = 2 * static_cast<double>(problem.query.numel() + out.numel()) * problem.key.size(2);
    with_stream(out.device(), [&](Stream& stream) {
      if (out.size(2) <= kMaxSingleQueries) {
        stream.launch(AttendOne{operands_of(stream, problem, out)}, {team_count(out, 1), AttendOne::kMaxLanes});
        note_gpu_kernel("single query", flops);
      } else if (suits_library(problem) && attend_in_library(stream, problem, out)) {
        note_gpu_kernel("cuDNN", flops);
      } else {
        attend_by_tiles(stream, problem, out);
        note_gpu_kernel("tiled", flops);
      }
    });
  }
};

}  // namespace

const AttentionKernels& attention_kernels() {
  static const GpuAttention instance;
  return instance;
}

}  // namespace modelrun::gpu
