#include "backends/attention.h"

#include <cmath>

#include "backends/backend.h"
#include "core/base/check.h"
#include "core/dispatch/builtin.h"
#include "core/dispatch/context.h"
#include "core/tensor/layout.h"
#include "ops/linalg/matmul.h"
#include "ops/quantized/stored_weight.h"

namespace modelrun {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// An attention's operands as PyTorch takes them: [..., heads, length, depth], with leading sizes that broadcast.
struct Inputs {
  Tensor query;
  Tensor key;
  Tensor value;
  /// May be undefined.
  Tensor mask;
  bool causal = false;
  double scale = 1;
  /// Whether the key and value may have fewer heads than the query.
  bool grouped = false;
  float unattended = 0;
  /// Where the queries start, for a causal mask, when they are a band of a longer sequence.
  int64_t first_query = 0;
  /// What the model allows, whatever the call's precision.
  Rounding rounding = Rounding::None;
};

int64_t head_count(const Tensor& tensor) { return tensor.dim() > 2 ? tensor.size(-3) : 1; }

Shape with_last(Shape sizes, const Shape& last) {
  sizes.append(last);
  return sizes;
}

/// The result's sizes up to and including the heads.
Shape batch_sizes(const Inputs& inputs) {
  Shape batch = inputs.query.sizes().slice(0, inputs.query.dim() - 2);
  for (const Tensor* operand : {&inputs.key, &inputs.value}) {
    Shape sizes = operand->sizes().slice(0, operand->dim() - 2);
    if (inputs.grouped && !sizes.empty()) sizes.back() = head_count(inputs.query);
    batch = broadcast_sizes(batch, sizes);
  }
  return batch;
}

Inputs checked_inputs(const Tensor& query, const Tensor& key, const Tensor& value, const std::optional<Tensor>& mask,
                      double dropout, bool causal, std::optional<double> scale, bool grouped) {
  MODELRUN_CHECK(dropout == 0, "attention with dropout_p={} is for training: call eval() before saving the model",
                 dropout);
  MODELRUN_CHECK(query.dim() >= 2 && key.dim() >= 2 && value.dim() >= 2,
                 "Expected query, key, and value to all be at least 2 dimensional, but got {}, {} and {} dimensions",
                 query.dim(), key.dim(), value.dim());
  std::optional<DType> dtype = product_dtype(key.dtype(), value.dtype());
  if (dtype) dtype = product_dtype(query.dtype(), *dtype);
  MODELRUN_CHECK(dtype && is_floating(*dtype),
                 "Expected query, key, and value to have the same floating-point dtype, but got {}, {} and {}",
                 query.dtype(), key.dtype(), value.dtype());
  MODELRUN_CHECK(
      !mask || mask->dtype() == DType::Bool || mask->dtype() == DType::Float32 || product_dtype(mask->dtype(), *dtype),
      "Expected attn_mask dtype to be bool or float or to match query dtype, but got {} and {}", mask->dtype(), *dtype);
  MODELRUN_CHECK(query.size(-1) == key.size(-1) && key.size(-2) == value.size(-2),
                 "query {}, key {} and value {} do not fit together", query.sizes(), key.sizes(), value.sizes());
  for (const int64_t heads : {head_count(key), head_count(value)}) {
    MODELRUN_CHECK(!grouped || heads == head_count(query) || (heads > 0 && head_count(query) % heads == 0),
                   "Number of heads in key and value must divide the number of heads in query");
  }
  return {.query = query.to(*dtype),
          .key = key.to(*dtype),
          .value = value.to(*dtype),
          .mask = mask.value_or(Tensor()),
          .causal = causal,
          .scale = scale.value_or(1 / std::sqrt(static_cast<double>(std::max<int64_t>(query.size(-1), 1)))),
          .grouped = grouped};
}

/// Gives each of the query's heads its own copy of a key's or value's head.
Tensor ungrouped(const Inputs& inputs, const Tensor& operand) {
  const int64_t heads = head_count(inputs.query);
  if (!inputs.grouped || operand.dim() < 3 || head_count(operand) == heads) return operand;
  Shape spread = operand.sizes();
  spread.insert_at(operand.dim() - 2, heads / head_count(operand));
  Shape merged = operand.sizes();
  merged[operand.dim() - 3] = heads;
  return operand.unsqueeze(-3).expand(spread).reshape(merged);
}

/// The scaled and masked scores, in at least float32.
Tensor scores_by_parts(const Inputs& inputs) {
  const DType dtype = promote_types(inputs.query.dtype(), DType::Float32);
  const Tensor keys = ungrouped(inputs, inputs.key).to(dtype).transpose(-2, -1);
  Tensor scores = op<"aten::matmul">(op<"aten::mul.Scalar">(inputs.query.to(dtype), inputs.scale), keys);
  if (inputs.causal) {
    const Tensor all = ones({scores.size(-2), scores.size(-1)}, DType::Bool, scores.device());
    scores = op<"aten::masked_fill.Scalar">(scores, op<"aten::triu">(all, inputs.first_query + 1), -kInfinity);
  }
  if (!inputs.mask.defined()) return scores;
  const Tensor added =
      inputs.mask.dtype() != DType::Bool
          ? inputs.mask.to(dtype)
          : op<"aten::masked_fill.Scalar">(full({}, -kInfinity, dtype, scores.device()), inputs.mask, 0);
  return op<"aten::add.Tensor">(scores, added.expand(scores.sizes()));
}

/// The result and the attention weights, for what the fused kernel does not take.
std::tuple<Tensor, Tensor> attend_by_parts(const Inputs& inputs) {
  const Tensor scores = scores_by_parts(inputs);
  const Tensor weights =
      std::isnan(inputs.unattended) ? op<"aten::softmax.int">(scores, -1) : op<"aten::_safe_softmax">(scores, -1);
  const Tensor result = op<"aten::matmul">(weights, ungrouped(inputs, inputs.value).to(weights.dtype()));
  return {result.to(inputs.query.dtype()), weights.to(inputs.query.dtype())};
}

/// attend_by_parts() on pieces whose scores stay in cache. The operands have four dimensions, and the sizes of `out`
/// but for grouped heads.
void attend_in_pieces(const Inputs& inputs, bool skips_future, const Tensor& out) {
  constexpr int64_t kMaxScores = int64_t{1} << 17U;
  constexpr int64_t kMinQueries = 48;
  const int64_t queries = out.size(2);
  const int64_t keys = skips_future ? std::min(inputs.key.size(2), inputs.first_query + queries) : inputs.key.size(2);
  const int64_t dim = out.size(0) > 1 ? 0 : out.size(1) > 1 ? 1 : 2;
  if (out.size(0) * out.size(1) * queries <= kMaxScores / keys || (dim == 2 && queries <= kMinQueries)) {
    check_interrupt();
    Inputs visible = inputs;
    for (Tensor* operand : {&visible.key, &visible.value}) *operand = operand->narrow(2, 0, keys);
    if (visible.mask.defined()) visible.mask = visible.mask.narrow(3, 0, keys);
    out.copy_(std::get<0>(attend_by_parts(visible)));
    return;
  }
  const bool splits_keys = dim < 2 && inputs.key.size(dim) > 1;
  const int64_t units = splits_keys ? inputs.key.size(dim) : out.size(dim);
  for (const auto& [first, count] : {std::pair(int64_t{0}, units / 2), std::pair(units / 2, units - units / 2)}) {
    const auto part_of = [&](const Tensor& whole) {
      return whole.narrow(dim, first * (whole.size(dim) / units), count * (whole.size(dim) / units));
    };
    Inputs part = inputs;
    part.query = part_of(inputs.query);
    if (inputs.mask.defined()) part.mask = part_of(inputs.mask);
    if (splits_keys) part.key = part_of(inputs.key);
    if (splits_keys) part.value = part_of(inputs.value);
    if (dim == 2) part.first_query += first;
    attend_in_pieces(part, skips_future, part_of(out));
  }
}

/// With a size of 1 wherever it only repeats, so that converting it does not write the repeats out.
Tensor without_repeats(Tensor tensor) {
  for (int64_t dim = 0; dim < tensor.dim(); ++dim) {
    if (tensor.stride(dim) == 0 && tensor.size(dim) > 1) tensor = tensor.narrow(dim, 0, 1);
  }
  return tensor;
}

/// [batch, heads, rows, columns] with stride 1 along the columns, by a view where there is one.
Tensor in_kernel_form(Tensor operand, Shape batch, int64_t heads, int64_t rows, int64_t columns) {
  if (operand.dim() == 0 || (columns > 1 && (operand.size(-1) != columns || operand.stride(-1) != 1))) {
    const Shape leading = operand.sizes().slice(0, std::max<int64_t>(operand.dim() - 1, 0));
    operand = operand.expand(with_last(leading, {columns})).contiguous();
  }
  if (!batch.empty()) batch.back() = heads;
  const Shape sizes = with_last(batch, {rows, columns});
  if (operand.sizes() != sizes) operand = operand.expand(sizes);
  return operand.dim() == 4 ? operand : operand.reshape({-1, heads, rows, columns});
}

/// With `heads_inner`, the result lies as [batch, queries, heads, depth], which merges its heads without a copy.
Tensor attend(const Inputs& inputs, bool heads_inner) {
  const Tensor& query = inputs.query;
  if (query.numel() == 0 || inputs.key.numel() == 0 || inputs.value.numel() == 0) {
    return std::get<0>(attend_by_parts(inputs));
  }
  const Shape batch = batch_sizes(inputs);
  const int64_t heads = batch.empty() ? 1 : batch.back();
  const bool groups_agree = head_count(inputs.key) == head_count(inputs.value);
  const int64_t key_heads = groups_agree ? head_count(inputs.key) : heads;
  const int64_t queries = query.size(-2);
  const int64_t keys = inputs.key.size(-2);
  const int64_t depth = inputs.value.size(-1);
  const auto key_form = [&](const Tensor& operand) {
    return in_kernel_form(groups_agree ? operand : ungrouped(inputs, operand), batch, key_heads, keys,
                          operand.size(-1));
  };
  Attention problem{.query = in_kernel_form(query, batch, heads, queries, query.size(-1)),
                    .key = key_form(inputs.key),
                    .value = key_form(inputs.value),
                    .scale = static_cast<float>(inputs.scale),
                    .causal = inputs.causal,
                    .unattended = inputs.unattended,
                    .rounding = std::max(inputs.rounding, allowed_rounding(query.dtype()))};
  if (inputs.mask.defined()) {
    const Tensor mask = without_repeats(inputs.mask.expand(with_last(batch, {queries, keys})));
    // A GPU adds a half-precision mask as it is.
    const bool is_kept = mask.dtype() == DType::Bool || (mask.dtype() == query.dtype() && !query.device().is_cpu());
    problem.mask = in_kernel_form(is_kept ? mask : mask.to(promote_types(query.dtype(), DType::Float32)), batch, heads,
                                  queries, keys);
  }

  const int64_t entries = problem.query.size(0);
  const Tensor out = heads_inner && batch.size() == 2
                         ? empty({entries, queries, heads, depth}, query.dtype(), query.device()).transpose(1, 2)
                         : empty({entries, heads, queries, depth}, query.dtype(), query.device());
  if (sums_in_float32(query.dtype())) {
    backend_for(query.device()).attention().attend(problem, out);
  } else {
    attend_in_pieces(
        {problem.query, problem.key, problem.value, problem.mask, inputs.causal, inputs.scale, true, inputs.unattended},
        inputs.causal && (!out.device().is_cpu() || std::isfinite(inputs.value.sum().item<double>())), out);
  }
  return batch.size() == 2 ? out : out.reshape(with_last(batch, {queries, depth}));
}

/// As in PyTorch's own fused kernel, the result's heads lie as the query's do.
Tensor attend_like_query(const Inputs& inputs) {
  const Tensor& query = inputs.query;
  return attend(inputs,
                query.dim() == 4 && query.stride(1) < query.stride(2) && query.size(-1) == inputs.value.size(-1));
}

/// The reshape of `repeated` to `sizes`, unless that only merges [key heads, copies] into the query's heads, as
/// repeat_kv does. Grouped attention can then read each key head where it lies.
Tensor shared_heads(const Tensor& repeated, const Shape& sizes, const Tensor& query) {
  const Shape merged = infer_sizes(sizes, repeated.numel());
  const Shape& parts = repeated.sizes();
  const bool only_repeats = parts.size() == 5 && repeated.numel() > 0 && (parts[2] == 1 || repeated.stride(2) == 0) &&
                            merged == Shape({parts[0], parts[1] * parts[2], parts[3], parts[4]});
  return only_repeats && head_count(query) == merged[1] ? repeated.select(2, 0) : repeated.reshape(merged);
}

/// Whether replacing a score by a very negative number is sure to be the same as adding that. For a NaN it is not.
bool has_moderate_scores(const Tensor& query, const Tensor& key_columns, double scale) {
  constexpr double kMaxScore = 1e20;
  const auto norm = [](const Tensor& operand) {
    return op<"aten::linalg_vector_norm">(operand, 2, Value(), false, DType::Float32).item<double>();
  };
  return norm(query) * norm(key_columns) * std::abs(scale) < kMaxScore;
}

/// softmax(query @ key_columns * factor + mask).to(weights_dtype) @ value, where a true element of a bool mask is
/// replaced by `fill`. These are the steps that a model spelled out, so any operands that they accept must work.
Tensor spelled_out_attention(const Tensor& query, const Tensor& key_columns, const Tensor& value, const Scalar& factor,
                             bool divides, const std::optional<Tensor>& mask, std::optional<double> fill, int64_t dim,
                             std::optional<DType> softmax_dtype, std::optional<DType> weights_dtype, bool heads_inner,
                             bool rounds) {
  const DType dtype = query.dtype();
  const int64_t rank = query.dim();
  bool fits = sums_in_float32(dtype) && rank >= 2 && (dim == -1 || dim == rank - 1) && !factor.is_complex() &&
              softmax_dtype.value_or(dtype) == dtype && weights_dtype.value_or(dtype) == dtype;
  for (const Tensor* operand : {&key_columns, &value}) {
    fits = fits && operand->dtype() == dtype && operand->dim() == rank &&
           operand->sizes().slice(0, rank - 2) == query.sizes().slice(0, rank - 2);
  }
  fits = fits && key_columns.size(-2) == query.size(-1) && key_columns.size(-1) == value.size(-2);
  if (fits && mask) {
    const Shape scores = with_last(query.sizes().slice(0, rank - 1), {value.size(-2)});
    fits = mask->dtype() == (fill ? DType::Bool : dtype) && broadcast_sizes(scores, mask->sizes()) == scores;
  }
  const double number = fits ? factor.to_double() : 1;
  const double scale = divides ? 1 / number : number;
  // Looking at the operands would make a device that queues its work wait for it.
  if (fits && (!mask || !fill || (query.device().is_cpu() && has_moderate_scores(query, key_columns, scale)))) {
    Inputs inputs{.query = query,
                  .key = key_columns.transpose(-2, -1),
                  .value = value,
                  .scale = scale,
                  .unattended = NAN,
                  .rounding = rounds ? Rounding::Fine : Rounding::None};
    if (mask) {
      inputs.mask = fill ? op<"aten::masked_fill.Scalar">(zeros({}, dtype, query.device()), *mask, *fill) : *mask;
    }
    return attend(inputs, heads_inner);
  }

  Tensor scores = op<"aten::matmul">(query, key_columns);
  scores = divides ? op<"aten::div.Scalar">(scores, factor) : op<"aten::mul.Scalar">(scores, factor);
  if (mask)
    scores = fill ? op<"aten::masked_fill.Scalar">(scores, *mask, *fill) : op<"aten::add.Tensor">(scores, *mask);
  const Tensor weights = op<"aten::softmax.int">(scores, dim, softmax_dtype);
  return op<"aten::matmul">(weights_dtype ? op<"aten::to.dtype">(weights, *weights_dtype) : weights, value);
}

std::tuple<Tensor, Tensor> multi_head_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                                int64_t width, int64_t heads, const Tensor& qkv_weight,
                                                const Tensor& qkv_bias, const Tensor& out_weight,
                                                const Tensor& out_bias, const std::optional<Tensor>& mask,
                                                bool need_weights, bool average_weights,
                                                std::optional<int64_t> mask_type) {
  MODELRUN_CHECK(query.dim() == 3 && query.size(2) == width, "expected a 3-D query of width {}, got {}", width,
                 query.sizes());
  MODELRUN_CHECK(key.sizes() == query.sizes() && value.sizes() == query.sizes(),
                 "expected query/key/value shapes to match");
  MODELRUN_CHECK(qkv_weight.sizes() == Shape({checked_mul(3, width), width}) && qkv_bias.sizes() == Shape({3 * width}),
                 "expected a qkv_weight of [{0}, {1}] and a qkv_bias of [{0}]", 3 * width, width);
  MODELRUN_CHECK(heads > 0 && width % heads == 0, "`embed_dim` must divide evenly by `num_heads`");
  const auto project = [&](const Tensor& input, int64_t part) {
    return op<"aten::linear">(input, qkv_weight.narrow(0, part * width, width), qkv_bias.narrow(0, part * width, width))
        .reshape({query.size(0), query.size(1), heads, width / heads})
        .transpose(1, 2);
  };
  // Any value other than 0 hides a key here, whatever the mask's dtype. Type 1 is [batch, keys], for padding.
  std::optional<Tensor> visible;
  if (mask)
    visible = op<"aten::logical_not">(mask_type == 1 && mask->dim() == 2 ? mask->unsqueeze(1).unsqueeze(1) : *mask);
  Inputs inputs = checked_inputs(project(query, 0), project(key, 1), project(value, 2), visible, 0, false, {}, false);
  inputs.unattended = NAN;

  auto [attended, weights] = need_weights ? attend_by_parts(inputs) : std::tuple(attend(inputs, true), Tensor());
  if (need_weights && average_weights) weights = op<"aten::mean.dim">(weights, Shape{1});
  return {op<"aten::linear">(attended.transpose(1, 2).reshape(query.sizes()), out_weight, out_bias), weights};
}

Tensor encoder_layer(const Tensor& source, int64_t width, int64_t heads, const Tensor& qkv_weight,
                     const Tensor& qkv_bias, const Tensor& out_weight, const Tensor& out_bias, bool use_gelu,
                     bool norm_first, double epsilon, const Tensor& norm1_weight, const Tensor& norm1_bias,
                     const Tensor& norm2_weight, const Tensor& norm2_bias, const Tensor& up_weight,
                     const Tensor& up_bias, const Tensor& down_weight, const Tensor& down_bias,
                     const std::optional<Tensor>& mask, std::optional<int64_t> mask_type) {
  const auto with_residual = [&](const Tensor& x, const Tensor& weight, const Tensor& bias, const auto& sublayer) {
    const auto norm = [&](const Tensor& y) { return op<"aten::layer_norm">(y, Shape{width}, weight, bias, epsilon); };
    return norm_first ? op<"aten::add.Tensor">(x, sublayer(norm(x))) : norm(op<"aten::add.Tensor">(x, sublayer(x)));
  };
  const Tensor attended = with_residual(source, norm1_weight, norm1_bias, [&](const Tensor& x) {
    return std::get<0>(multi_head_attention(x, x, x, width, heads, qkv_weight, qkv_bias, out_weight, out_bias, mask,
                                            false, false, mask_type));
  });
  return with_residual(attended, norm2_weight, norm2_bias, [&](const Tensor& x) {
    const Tensor hidden = op<"aten::linear">(x, up_weight, up_bias);
    return op<"aten::linear">(use_gelu ? op<"aten::gelu">(hidden) : op<"aten::relu">(hidden), down_weight, down_bias);
  });
}

}  // namespace

MODELRUN_BUILTIN_OPERATORS() {
  register_op(
      "aten::scaled_dot_product_attention(Tensor query, Tensor key, Tensor value, Tensor? attn_mask=None, float "
      "dropout_p=0., bool is_causal=False, *, float? scale=None, bool enable_gqa=False) -> Tensor",
      [](const Tensor& query, const Tensor& key, const Tensor& value, const std::optional<Tensor>& mask, double dropout,
         bool causal, std::optional<double> scale, bool grouped) {
        return attend_like_query(checked_inputs(query, key, value, mask, dropout, causal, scale, grouped));
      },
      kAnyDevice);
  register_op(
      "aten::_scaled_dot_product_flash_attention_for_cpu(Tensor query, Tensor key, Tensor value, float dropout_p=0., "
      "bool "
      "is_causal=False, *, Tensor? attn_mask=None, float? scale=None) -> (Tensor output, Tensor logsumexp)",
      [](const Tensor& query, const Tensor& key, const Tensor& value, double dropout, bool causal,
         const std::optional<Tensor>& mask, std::optional<double> scale) {
        const Inputs inputs = checked_inputs(query, key, value, mask, dropout, causal, scale, true);
        const Tensor sums = op<"aten::logsumexp">(scores_by_parts(inputs), Shape{-1});
        return std::tuple(attend_like_query(inputs),
                          op<"aten::masked_fill.Scalar">(sums, op<"aten::eq.Scalar">(sums, -kInfinity), 0));
      },
      kAnyDevice);
  register_op(
      "aten::_native_multi_head_attention(Tensor query, Tensor key, Tensor value, int embed_dim, int num_head, Tensor "
      "qkv_weight, Tensor qkv_bias, Tensor proj_weight, Tensor proj_bias, Tensor? mask=None, bool need_weights=True, "
      "bool "
      "average_attn_weights=True, int? mask_type=None) -> (Tensor, Tensor)",
      multi_head_attention, kAnyDevice);
  register_op(
      "aten::_transformer_encoder_layer_fwd(Tensor src, int embed_dim, int num_heads, Tensor qkv_weight, Tensor "
      "qkv_bias, "
      "Tensor proj_weight, Tensor proj_bias, bool use_gelu, bool norm_first, float eps, Tensor norm_weight_1, Tensor "
      "norm_bias_1, Tensor norm_weight_2, Tensor norm_bias_2, Tensor ffn_weight_1, Tensor ffn_bias_1, Tensor "
      "ffn_weight_2, "
      "Tensor ffn_bias_2, Tensor? mask=None, int? mask_type=None) -> Tensor",
      encoder_layer, kAnyDevice);

  // What the passes emit.
  register_op(
      "modelrun::attention(Tensor query, Tensor key, Tensor value, Tensor? mask, bool causal, float? scale, bool "
      "grouped, "
      "bool heads_inner, bool rounds) -> Tensor",
      [](const Tensor& query, const Tensor& key, const Tensor& value, const std::optional<Tensor>& mask, bool causal,
         std::optional<double> scale, bool grouped, bool heads_inner, bool rounds) {
        Inputs inputs = checked_inputs(query, key, value, mask, 0, causal, scale, grouped && head_count(query) > 1);
        if (rounds) inputs.rounding = Rounding::Fine;
        return heads_inner ? attend(inputs, true) : attend_like_query(inputs);
      },
      kAnyDevice);
  register_op("modelrun::shared_heads(Tensor(a) repeated, int[] sizes, Tensor query) -> Tensor(a)", shared_heads,
              kAnyDevice);
  register_op(
      "modelrun::spelled_out_attention(Tensor query, Tensor key_columns, Tensor value, Scalar factor, bool divides, "
      "Tensor? mask, float? fill, int dim, int? softmax_dtype, int? weights_dtype, bool heads_inner, bool rounds) -> "
      "Tensor",
      spelled_out_attention, kAnyDevice);
}

}  // namespace modelrun
