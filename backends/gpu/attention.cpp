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

void attend_singly(Stream& stream, const Attention& problem, const Tensor& out) {
  /// About one for each multiprocessor of a large GPU.
  constexpr int64_t kWantedTeams = 132;
  /// With fewer keys than this, merging costs more than a split saves.
  constexpr int64_t kMinKeysToSplit = 256;
  const int64_t teams = team_count(out, 1);
  const int64_t keys = problem.key.size(2);
  const int64_t wanted_splits = keys < kMinKeysToSplit ? 1 : std::max<int64_t>(kWantedTeams / teams, 1);
  AttendOne kernel{.problem = operands_of(stream, problem, out),
                   .split_keys = round_up(divide_up(keys, wanted_splits), AttendOne::kGroups / 2)};
  kernel.splits = divide_up(keys, kernel.split_keys);
  if (kernel.splits == 1) return stream.launch(kernel, {teams, AttendOne::kMaxLanes});

  const Tensor partials = empty({teams * kernel.splits, sizeof(AttendOne::Partial)}, DType::UInt8, out.device());
  kernel.partials = reinterpret_cast<AttendOne::Partial*>(partials.raw_data());
  stream.launch(kernel, {teams * kernel.splits, AttendOne::kMaxLanes});
  stream.launch(MergeAttention{teams * kAttentionColumns, kernel});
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

/// The stream's last mask, if it is still `mask`. Since the stream holds it, its memory cannot have been reused.
const ConvertedMask* find_converted(Stream& stream, const Tensor& mask, DType dtype) {
  const std::optional<ConvertedMask>& last = stream.converted_mask();
  const bool is_same = last && last->mask.storage() == mask.storage() && last->mask.raw_data() == mask.raw_data() &&
                       last->mask.sizes() == mask.sizes() && last->mask.strides() == mask.strides() &&
                       last->mask.dtype() == mask.dtype() && last->mask_version == mask.storage()->version() &&
                       last->bias.dtype() == dtype;
  return is_same ? &*last : nullptr;
}

const ConvertedMask& convert_mask(Stream& stream, const Tensor& mask, const Tensor& bias) {
  const Tensor unusual_rows = empty(bias.sizes().slice(0, 3), DType::Bool, mask.device());
  stream.launch(MaskToBias{heads_of(stream, mask), heads_of(stream, bias), stream.array(unusual_rows), bias.size(1),
                           bias.size(2), bias.size(3)},
                {unusual_rows.numel(), row_lanes(bias.size(3))});
  return stream.converted_mask().emplace(ConvertedMask{mask.detach(), mask.storage()->version(), bias, unusual_rows});
}

bool attend_in_library(Stream& stream, const Attention& problem, const Tensor& out) {
  AttentionProblem described{.dtype = out.dtype(), .scale = problem.scale, .causal = problem.causal};
  const ConvertedMask* converted = problem.mask.defined() ? find_converted(stream, problem.mask, out.dtype()) : nullptr;
  Tensor bias;
  if (problem.mask.defined()) bias = converted != nullptr ? converted->bias : empty_bias(problem.mask, out.dtype());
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
  // cuDNN takes about a second to compile the kernel for a shape.
  const std::shared_ptr<const Plan> plan = stream.plan_if_repeated(described);
  if (!plan) return false;

  if (bias.defined() && converted == nullptr) converted = &convert_mask(stream, problem.mask, bias);
  const Buffers buffers{
      .operands = {stream.array(problem.query).data, stream.array(problem.key).data, stream.array(problem.value).data},
      .bias = stream.array(bias).data,
      .out = stream.array(out).data};
  if (!stream.run(described, plan, buffers)) return false;
  // What cuDNN gives a query that sees no key is not documented, so such rows are computed again.
  if (converted != nullptr)
    attend_by_tiles(stream, problem, out, converted->unusual_rows.expand(out.sizes().slice(0, 3)));
  return true;
}

class GpuAttention final : public AttentionKernels {
 public:
  void attend(const Attention& problem, const Tensor& out) const override {
    const double flops = 2 * static_cast<double>(problem.query.numel() + out.numel()) * problem.key.size(2);
    with_stream(out.device(), [&](Stream& stream) {
      if (out.size(2) <= kMaxSingleQueries) {
        attend_singly(stream, problem, out);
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
