// Table look-ups.

#include "backends/segments.h"
#include "core/base/check.h"
#include "core/dispatch/builtin.h"
#include "ops/indexing/indexing.h"
#include "ops/support/derived_forms.h"

namespace modelrun {
namespace {

Tensor look_up(const Tensor& weight, const Tensor& indices, std::string_view operation) {
  MODELRUN_CHECK(weight.dim() == 2, "'weight' must be 2-D");
  check_index_dtype(indices, operation);
  return Picks::slices(weight, 0, indices).read();
}

Tensor embedding(const Tensor& weight, const Tensor& indices, int64_t /*padding_idx*/, bool /*scale_grad_by_freq*/,
                 bool /*sparse*/) {
  return look_up(weight, indices, "embedding");
}

Tensor renormalize_rows(const Tensor& weight, const Tensor& indices, double max_norm, double norm_type) {
  constexpr double kEpsilon = 1e-7;
  MODELRUN_CHECK(weight.dim() == 2, "'weight' must be 2-D");
  check_index_dtype(indices, "embedding_renorm_");
  const Picks picks = Picks::slices(weight, 0, indices, true);
  const Tensor rows = picks.read();
  const Tensor norms = op<"aten::linalg_vector_norm">(rows, norm_type, Shape{-1}, true);
  const Tensor scales =
      op<"aten::mul.Scalar">(op<"aten::reciprocal">(op<"aten::add.Scalar">(norms, kEpsilon)), max_norm);
  picks.write(
      op<"aten::where.self">(op<"aten::gt.Scalar">(norms, max_norm), op<"aten::mul.Tensor">(rows, scales), rows));
  return weight;
}

enum class BagMode : uint8_t { Sum, Mean, Max };

/// Where each bag starts among the indices, and where the last ends. On the host.
Tensor bag_bounds(const Tensor& offsets, int64_t index_count, bool includes_end) {
  MODELRUN_CHECK(!includes_end || offsets.numel() > 0, "include_last_offset: number of offset should be at least 1");
  Tensor host_offsets = offsets.to(Device()).to(DType::Int64).contiguous();
  const std::span starts(host_offsets.data<const int64_t>(), host_offsets.numel());
  MODELRUN_CHECK(starts.empty() || starts.front() == 0,
                 "offsets[0] has to be 0, i.e., the first sequence in the mini-batch has to start from position 0. "
                 "However, got {}",
                 starts.front());
  MODELRUN_CHECK(starts.empty() || starts.back() <= index_count,
                 "offsets[-1] can not be greater than input's length {} but got offsets[-1] of {}", index_count,
                 starts.back());
  MODELRUN_CHECK(std::ranges::is_sorted(starts), "embedding_bag: offsets must not decrease");
  if (includes_end) return host_offsets;
  return op<"aten::constant_pad_nd">(host_offsets, Shape{0, 1}, starts.empty() ? 0 : index_count);
}

/// For a device, which has gather and scatter alone.
void reduce_by_scattering(const Segments& bags, const Tensor& out) {
  const Tensor all_owners = op<"aten::repeat_interleave.Tensor">(op<"aten::diff">(bags.bounds)).to(out.device());
  const Tensor kept = nonzero_positions(op<"aten::ne.Scalar">(bags.indices, bags.padding.value_or(INT64_MIN)));
  Tensor rows = look_up(bags.table, bags.indices, "embedding_bag").to(out.dtype());
  if (bags.factors.defined()) op<"aten::mul_.Tensor">(rows, bags.factors.unsqueeze(1));
  Picks::slices(out, 0, Picks::slices(all_owners, 0, kept).read())
      .write(Picks::slices(rows, 0, kept).read(), bags.combine);
}

/// How many indices of each bag are not padding.
Tensor bag_sizes(const Segments& bags) {
  const Tensor bounds = bags.bounds.to(bags.table.device());
  if (!bags.padding) return op<"aten::diff">(bounds);
  const Tensor kept = op<"aten::cumsum">(op<"aten::ne.Scalar">(bags.indices, *bags.padding), 0);
  return op<"aten::diff">(Picks::slices(op<"aten::constant_pad_nd">(kept, Shape{1, 0}), 0, bounds).read());
}

/// Of the four results, only the first is for the program. The others serve PyTorch's backward pass, which leaves
/// their sizes and contents to each of its code paths.
void embedding_bag(Call call, std::optional<int64_t> padding) {
  const Tensor weight = call[0].to_tensor();
  const Tensor all_indices = call[1].to_tensor();
  const Tensor& offsets = call[2].to_tensor();
  const int64_t mode_code = call[4].to_int();
  const Value& sample_weights = call[6];
  MODELRUN_CHECK(mode_code >= 0 && mode_code <= 2, "embedding_bag: mode must be 0, 1 or 2, but got {}", mode_code);
  const auto mode = static_cast<BagMode>(mode_code);
  MODELRUN_CHECK(is_floating(weight.dtype()), "embedding_bag: weight must be floating-point, not {}", weight.dtype());
  MODELRUN_CHECK(all_indices.dim() == 1 && offsets.dim() == 1, "embedding_bag: indices and offsets must be 1-D");
  check_index_dtype(offsets, "embedding_bag");

  MODELRUN_CHECK(weight.dim() == 2, "'weight' must be 2-D");
  check_index_dtype(all_indices, "embedding_bag");

  const DType compute = promote_types(weight.dtype(), DType::Float32);
  Segments bags{.table = weight.stride(1) == 1 ? weight : weight.contiguous(),
                .bounds = bag_bounds(offsets, all_indices.numel(), call[7].to_bool()),
                .padding = padding,
                .combine = mode == BagMode::Max ? Combine::Maximum : Combine::Add};
  const auto used = bags.bounds.select(0, -1).item<int64_t>();
  bags.indices = all_indices.narrow(0, 0, used).to(DType::Int64).contiguous();
  if (!sample_weights.is_none()) {
    MODELRUN_CHECK(mode == BagMode::Sum, "embedding_bag: per_sample_weights only supported with mode='sum'");
    const Tensor scales = matching_source(weight, sample_weights.to_tensor(), "embedding_bag");
    MODELRUN_CHECK(scales.sizes() == all_indices.sizes(),
                   "embedding_bag: expected per_sample_weights of sizes {}, got {}", all_indices.sizes(),
                   scales.sizes());
    bags.factors = scales.narrow(0, 0, used).to(compute).contiguous();
  }

  const Tensor out =
      full({bags.bounds.numel() - 1, weight.size(1)}, mode == BagMode::Max ? -INFINITY : 0, compute, weight.device());
  if (weight.device().is_cpu()) {
    check_on_device_of(weight, bags.indices);
    reduce_segments(bags, out);
  } else {
    reduce_by_scattering(bags, out);
  }
  if (mode == BagMode::Mean) op<"aten::div_.Tensor">(out, op<"aten::clamp_min">(bag_sizes(bags), 1).unsqueeze(1));
  if (mode == BagMode::Max)
    op<"aten::masked_fill_.Scalar">(out, op<"aten::eq.Scalar">(bag_sizes(bags), 0).unsqueeze(1), 0);

  call.result(0) = out.to(weight.dtype());
  for (size_t unused = 1; unused < call.result_count(); ++unused)
    call.result(unused) = empty({0}, promote_types(all_indices.dtype(), offsets.dtype()), weight.device());
}

void embedding_bag_unpadded(Call call) { embedding_bag(call, std::nullopt); }

/// Here a negative padding index means none.
void embedding_bag_core(Call call) {
  const int64_t padding = call[8].to_int();
  embedding_bag(call, padding < 0 ? std::nullopt : std::optional(padding));
}

/// Here it counts from the end.
void embedding_bag_padded(Call call) {
  if (call[8].is_none()) return embedding_bag_unpadded(call);
  const int64_t rows = call[0].to_tensor().size(0);
  const int64_t padding = call[8].to_int();
  MODELRUN_CHECK(padding >= -rows && padding < rows,
                 "padding_idx must be within the number of embeddings, -{} through {}, but got {}", rows, rows - 1,
                 padding);
  embedding_bag(call, padding < 0 ? padding + rows : padding);
}

Tensor one_hot(const Tensor& self, int64_t classes) {
  MODELRUN_CHECK(self.dtype() == DType::Int64, "one_hot is only applicable to index tensor of type LongTensor.");
  MODELRUN_CHECK(self.numel() > 0 || classes > 0, "Can not infer total number of classes from empty tensor.");
  Shape sizes = self.sizes();
  sizes.push_back(classes == -1 ? checked_add(op<"aten::max">(self).item<int64_t>(), 1) : classes);
  Tensor result = zeros(sizes, DType::Int64, self.device());
  Picks::elements(result, self.dim(), self.unsqueeze(-1)).write(ones({}, DType::Int64, self.device()));
  return result;
}

}  // namespace

MODELRUN_BUILTIN_OPERATORS() {
  register_op(
      "aten::embedding(Tensor weight, Tensor indices, SymInt padding_idx=-1, bool scale_grad_by_freq=False, "
      "bool sparse=False) -> Tensor",
      embedding, any_device(Trait::SetsStrides));
  register_update(
      "aten::embedding_renorm_(Tensor(a!) self, Tensor indices, float max_norm, float norm_type) -> Tensor(a!)",
      renormalize_rows);
  register_op("aten::one_hot(Tensor self, int num_classes=-1) -> Tensor", one_hot, kAnyDevice);

  const auto add_bag = [](std::string_view name, std::string_view options, void (*kernel)(Call)) {
    register_op(fmt::format("aten::{}(Tensor weight, Tensor indices, Tensor offsets, {}) -> "
                            "(Tensor, Tensor, Tensor, Tensor)",
                            name, options),
                kernel, kAnyDevice);
  };
  const std::string defaults =
      "bool scale_grad_by_freq=False, int mode=0, bool sparse=False, Tensor? per_sample_weights=None, "
      "bool include_last_offset=False";
  add_bag("embedding_bag", defaults, embedding_bag_unpadded);
  add_bag("_embedding_bag", defaults + ", int padding_idx=-1", embedding_bag_core);
  add_bag("_embedding_bag_forward_only", defaults + ", int padding_idx=-1", embedding_bag_core);
  add_bag("embedding_bag.padding_idx",
          "bool scale_grad_by_freq, int mode, bool sparse, Tensor? per_sample_weights, bool include_last_offset, "
          "int? padding_idx",
          embedding_bag_padded);
}

}  // namespace modelrun
