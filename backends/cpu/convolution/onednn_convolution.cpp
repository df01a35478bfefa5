#include "backends/cpu/convolution/direct.h"
#include "backends/cpu/onednn/onednn.h"
#include "backends/cpu/threading/parallel.h"
#include "core/dispatch/context.h"
#include "core/tensor/layout.h"

namespace modelrun::cpu::convolution {
namespace {

using Layout = dnnl::memory::desc;
using Primitive = std::shared_ptr<const onednn::Primitive>;
constexpr auto kFloat = dnnl::memory::data_type::f32;

/// The first number of a key, which keeps these problems apart from each other and from other families'.
enum ProblemKind : int64_t { kConvolution = -100, kWeightReorder };

bool has_instructions(dnnl_cpu_isa_t wanted) { return (dnnl_get_effective_cpu_isa() & wanted) == wanted; }

/// oneDNN's activations turn NaN into numbers, so it is given only the bias, and apply_epilogue() does the rest.
class OneDnnConvolution final : public FloatConvolution {
 public:
  OneDnnConvolution(Filter filter, DType rounded)
      : filter_(std::move(filter)),
        rounded_(rounded),
        operands_(has_instructions(dnnl_cpu_isa_avx512_core_bf16) ? rounded : DType::Float32) {
    if (!filter_.scale.defined()) return;
    // Packing for a single channel leaves [tap][input].
    const int64_t outputs = filter_.weight.size(0);
    const Tensor scaled = empty_strided(filter_.weight.sizes(), channels_last_strides(filter_.weight.sizes()));
    for (int64_t channel = 0; channel < outputs; ++channel) {
      filter_.pack(channel, 1, 1, scaled.data<float>() + channel * scaled.numel() / outputs);
    }
    filter_.weight = scaled.contiguous();
    filter_.scale = {};
  }

 private:
  struct Packed {
    Layout layout;
    Tensor bytes;
    /// The last one to ask for this layout.
    Primitive user;
  };

  void compute(const Tensor& input, const FloatEpilogue& epilogue, const Images& output) const override {
    Shape sizes{output.batch, output.channels};
    sizes.append(std::span<const int64_t>(output.size).last(input.dim() - 2));
    const bool has_bias = epilogue.bias != nullptr;
    onednn::ProblemKey key = problem_key(input.sizes(), has_bias);
    const Primitive primitive = onednn::prepare(key, [&] { return describe(input.sizes(), sizes, has_bias); });
    if (!primitive) {
      DirectConvolution(filter_).compute(input, epilogue, output);
      return;
    }

    const Tensor source = channels_last_floats(input, rounded_).to(operands_);
    const Tensor weight = packed_for(primitive, std::move(key));
    const Tensor residual = epilogue.residual == output.data ? output.copy() : Tensor();
    const onednn::Argument arguments[] = {{DNNL_ARG_SRC, source.raw_data()},
                                          {DNNL_ARG_WEIGHTS, weight.raw_data()},
                                          {DNNL_ARG_DST, output.data},
                                          {DNNL_ARG_BIAS, epilogue.bias}};
    primitive->execute(std::span(arguments, has_bias ? 4 : 3));
    FloatEpilogue rest = epilogue;
    if (residual.defined()) rest.residual = residual.data<const float>();
    if (rest.activation || rest.residual != nullptr) {
      parallel_for(output.pixels() * output.channels, grain_for(1),
                   [&](int64_t begin, int64_t end) { apply_epilogue(rest, output.data, {begin, 1, 0, end - begin}); });
    }
    const int64_t windows = filter_.geometry.transposed ? input.numel() / input.size(1) : output.pixels();
    note_kernel(rounded_ == DType::BFloat16 ? "oneDNN, bfloat16" : primitive->name(),
                2.0 * static_cast<double>(windows) * static_cast<double>(filter_.weight.numel()));
  }

  onednn::ProblemKey problem_key(const Shape& input_sizes, bool has_bias) const {
    const ConvolutionGeometry& geometry = filter_.geometry;
    onednn::ProblemKey key{kConvolution, static_cast<int64_t>(operands_), geometry.groups, geometry.transposed,
                           has_bias};
    for (const Shape* values : {&input_sizes, &filter_.weight.sizes(), &geometry.stride, &geometry.padding,
                                &geometry.end_padding, &geometry.dilation}) {
      key.insert(key.end(), values->begin(), values->end());
    }
    return key;
  }

  Shape grouped_weight_sizes() const {
    Shape sizes = filter_.weight.sizes();
    if (filter_.geometry.groups == 1) return sizes;
    sizes[0] = filter_.group_outputs();
    sizes.insert_at(0, filter_.geometry.groups);
    return sizes;
  }

  dnnl::primitive_desc_base describe(const Shape& input_sizes, const Shape& output_sizes, bool has_bias) const {
    using Tag = dnnl::memory::format_tag;
    using Sizes = dnnl::memory::dims;
    const ConvolutionGeometry& geometry = filter_.geometry;
    const Tag channels_last = std::array{Tag::nwc, Tag::nhwc, Tag::ndhwc}[geometry.stride.size() - 1];
    const auto operands = operands_ == DType::BFloat16 ? dnnl::memory::data_type::bf16 : kFloat;
    const Layout source(input_sizes, operands, channels_last);
    const Layout weight(grouped_weight_sizes(), operands, Tag::any);
    const Layout bias = has_bias ? Layout({output_sizes[1]}, kFloat, Tag::a) : Layout();
    const Layout target(output_sizes, kFloat, channels_last);
    Sizes gaps = geometry.dilation;
    for (int64_t& gap : gaps) --gap;
    const auto describe_as = [&]<class Kind>(dnnl::algorithm algorithm) -> dnnl::primitive_desc_base {
      return typename Kind::primitive_desc(onednn::engine(), dnnl::prop_kind::forward_inference, algorithm, source,
                                           weight, bias, target, Sizes(geometry.stride), gaps, Sizes(geometry.padding),
                                           Sizes(geometry.end_padding), onednn::base_attributes(), true);
    };
    return geometry.transposed
               ? describe_as.operator()<dnnl::deconvolution_forward>(dnnl::algorithm::deconvolution_direct)
               : describe_as.operator()<dnnl::convolution_forward>(dnnl::algorithm::convolution_direct);
  }

  /// The layout that oneDNN wants depends on the size of the image, so the last few are kept.
  Tensor packed_for(const Primitive& primitive, onednn::ProblemKey key) const {
    const std::scoped_lock lock(mutex_);
    for (const Packed& packed : packed_) {
      if (packed.user == primitive) return packed.bytes;
    }
    const Layout layout = primitive->layout(DNNL_ARG_WEIGHTS);
    for (Packed& packed : packed_) {
      if (packed.layout != layout) continue;
      packed.user = primitive;
      return packed.bytes;
    }
    constexpr size_t kMaxLayouts = 3;
    if (packed_.size() == kMaxLayouts) packed_.erase(packed_.begin());
    key[0] = kWeightReorder;
    packed_.push_back({layout, reordered(layout, std::move(key)), primitive});
    return packed_.back().bytes;
  }

  Tensor reordered(const Layout& layout, onednn::ProblemKey key) const {
    const Shape sizes = grouped_weight_sizes();
    const Layout plain(sizes, kFloat, dnnl::memory::dims(contiguous_strides(sizes)));
    Tensor bytes = empty({static_cast<int64_t>(layout.get_size())}, DType::UInt8);
    const Primitive reorder = onednn::prepare(std::move(key), [&]() -> dnnl::primitive_desc_base {
      return dnnl::reorder::primitive_desc(onednn::engine(), plain, onednn::engine(), layout, onednn::base_attributes(),
                                           true);
    });
    if (reorder) {
      reorder->execute({{{DNNL_ARG_FROM, filter_.weight.raw_data()}, {DNNL_ARG_TO, bytes.raw_data()}}});
    } else {
      onednn::reorder(plain, filter_.weight.raw_data(), layout, bytes.raw_data());
    }
    return bytes;
  }

  Filter filter_;
  /// Float32 or bfloat16: what the input is rounded to, and what oneDNN is given. They differ only where bfloat16 was
  /// forced on a processor without it.
  DType rounded_;
  DType operands_;
  mutable std::mutex mutex_;
  mutable CachedVector<Packed> packed_;
};

}  // namespace

Ref<FloatConvolution> make_onednn_convolution(const Filter& filter) {
  return make_ref<OneDnnConvolution>(filter, DType::Float32);
}

bool prefers_bfloat16(Rounding rounding, int64_t depth, int64_t outputs) {
  // A smaller layer takes longer to convert and to finish, in passes of their own, than it saves.
  constexpr int64_t kMinDepth = 128, kMinOutputs = 64;
  // Without AMX, int16 is as fast and has an eighth of the error.
  return rounding == Rounding::Coarse && depth >= kMinDepth && outputs >= kMinOutputs &&
         (has_instructions(dnnl_cpu_isa_avx512_core_amx) || secure_getenv("MODELRUN_FORCE_BFLOAT16") != nullptr);
}

Ref<FloatConvolution> make_bfloat16_convolution(const Filter& filter) {
  return make_ref<OneDnnConvolution>(filter, DType::BFloat16);
}

}  // namespace modelrun::cpu::convolution
