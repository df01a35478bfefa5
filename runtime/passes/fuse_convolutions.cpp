// Turns [zero padding,] convolution [, batch norm...] [, residual] [, activation] [, residual] into one operator.
#include <algorithm>

#include "core/base/check.h"
#include "ops/fused/fused_convolution.h"
#include "ops/nn/convolution.h"
#include "runtime/analysis/stride_observers.h"
#include "runtime/passes/channel_affine.h"
#include "runtime/passes/fusion.h"
#include "runtime/vm/linker.h"

namespace modelrun {
namespace {

using Layout = FusedConvolution::Layout;

/// The operators that convolve, with the rank that each demands of its weight.
constexpr std::pair<std::string_view, int64_t> kConvolutions[] = {
    {"aten::convolution", 0},      {"aten::_convolution", 0},     {"aten::_convolution_mode", 0},
    {"aten::conv1d", 3},           {"aten::conv2d", 4},           {"aten::conv3d", 5},
    {"aten::conv_transpose1d", 3}, {"aten::conv_transpose2d", 4}, {"aten::conv_transpose3d", 5}};

bool is_known(const ir::Variable* variable) { return ir::constant_value(*variable).has_value(); }

const auto* find_convolution(const ir::Node& node) {
  const auto* entry = std::ranges::find(kConvolutions, node.kind, &std::pair<std::string_view, int64_t>::first);
  return entry == std::end(kConvolutions) || node.overload == "out" ? nullptr : entry;
}

/// Empty unless the convolution is valid, and all that follows its weight is constant.
std::optional<ConvolutionGeometry> constant_geometry(const ir::Node& node, const StoredWeight& weight) {
  const int64_t rank = find_convolution(node)->second;
  if (!std::all_of(node.inputs.begin() + 2, node.inputs.end(), is_known) || weight.numel() == 0 ||
      (rank != 0 && rank != weight.dim())) {
    return std::nullopt;
  }
  const std::vector<Argument>& declared = operator_of(node)->schema().arguments;
  const auto argument = [&](std::string_view name, const Value& absent = {}) {
    const size_t index = std::ranges::find(declared, name, &Argument::name) - declared.begin();
    return index < declared.size() ? *ir::constant_value(*node.inputs[index]) : absent;
  };
  try {
    const Shape stride = argument("stride").to_shape();
    const Shape dilation = argument("dilation").to_shape();
    const int64_t groups = argument("groups").to_int();
    const Value padding = argument("padding");
    if (padding.is_string()) return convolution_geometry(weight.sizes(), stride, padding.to_string(), dilation, groups);
    const bool transposed = argument("transposed", node.kind.starts_with("aten::conv_transpose")).to_bool();
    return convolution_geometry(weight.sizes(), stride, padding.to_shape(), dilation, transposed,
                                argument("output_padding", 0).to_shape(), groups);
  } catch (const Error&) {
    return std::nullopt;  // The call reports it, should it ever get there.
  }
}

/// `geometry` with the zeros that `node` adds to its input, if that is all it does.
std::optional<ConvolutionGeometry> with_padding_of(const ir::Node* node, ConvolutionGeometry geometry) {
  const bool pads =
      is_op(node, "aten::constant_pad_nd") || (is_op(node, "aten::pad") && is_constant(node->inputs[2], "constant"));
  if (!pads || geometry.transposed || !is_known(node->inputs[1]) ||
      !(is_constant(node->inputs.back(), 0) || is_constant(node->inputs.back(), Value()))) {
    return std::nullopt;
  }
  const Shape amounts = ir::constant_value(*node->inputs[1])->to_shape();
  const size_t axes = geometry.padding.size();
  if (amounts.size() % 2 != 0 || amounts.size() > 2 * axes ||
      std::ranges::any_of(amounts, [](int64_t amount) { return amount < 0 || amount > INT32_MAX; })) {
    return std::nullopt;
  }
  for (size_t index = 0; index < amounts.size(); ++index) {
    (index % 2 == 0 ? geometry.padding : geometry.end_padding)[axes - 1 - index / 2] += amounts[index];
  }
  return geometry;
}

/// Whether the weight gives exact sums over integers, which folding a factor into it would spoil.
bool sums_exactly(const StoredWeight& weight) {
  if (weight.format.is_quantized()) return false;
  const Tensor floats = weight.values.to(Device()).to(DType::Float32).contiguous();
  return is_fixed_point({floats.data<const float>(), static_cast<size_t>(floats.numel())});
}

/// Kernels take floats, or whole numbers with one scale for each output.
bool suits_kernels(const StoredWeight& weight, const ConvolutionGeometry& geometry) {
  if (!weight.format.is_quantized()) return true;
  return weight.format == WeightFormat{DType::Int8, 8} && !geometry.transposed &&
         weight.scales.numel() == weight.scales.size(0);
}

/// Groups of a few channels count too, as they do as little for each number that they read.
bool is_depthwise(const FusedConvolution& fused) {
  constexpr int64_t kMaxGroup = 16;
  const int64_t groups = fused.geometry.groups, group = fused.weight.size(1);
  return groups > 1 && group <= kMaxGroup && groups * group == fused.weight.size(0);
}

bool is_pointwise(const FusedConvolution& fused) {
  return fused.geometry.groups == 1 && fused.weight.numel() == fused.weight.size(0) * fused.weight.size(1);
}

/// All but the weight that decides what is packed.
std::string describe_packing(const FusedConvolution& fused) {
  const auto& [stride, padding, end_padding, dilation, groups, transposed] = fused.geometry;
  std::string text =
      fmt::format("convolution {} {} {} {} {} {} ", stride, padding, end_padding, dilation, groups, transposed);
  if (fused.scale.defined())
    text.append(reinterpret_cast<const char*>(fused.scale.to(Device()).raw_data()), fused.scale.nbytes());
  return text;
}

/// One convolution and the nodes that have joined it so far.
struct Match {
  Ref<FusedConvolution> fused;
  ChainMatcher chain;
  std::shared_ptr<const ir::Location> location;
};

class Fuser {
 public:
  explicit Fuser(PassContext& context)
      : context_(context),
        uses_(context.graph),
        aliases_(context.graph),
        observers_(context.graph, aliases_),
        returned_(nearly_returned(context.graph)),
        rewriter_(context.graph) {}

  void run() {
    for_each_node(context_.graph.body(), [&](const ir::Node* node) { fuse(*node); });
    for (const auto& [result, match] : matches_) replace(match);
    rewriter_.commit();
  }

 private:
  void fuse(const ir::Node& node) {
    const auto operand = find_convolution(node) != nullptr ? match_weight(node.inputs[1], aliases_) : std::nullopt;
    if (!operand || operand->is_transposed) return;
    const std::optional<ConvolutionGeometry> geometry = constant_geometry(node, operand->weight);
    if (!geometry || !suits_kernels(operand->weight, *geometry)) return;
    auto fused = make_ref<FusedConvolution>();
    fused->weight = operand->weight;
    fused->geometry = *geometry;
    ChainMatcher chain = start_chain(node, *operand, fused->geometry);
    ChannelAffine affine(fused->weight, convolution_output_channels(fused->weight.sizes(), fused->geometry));
    if (!has_convolution_kernel(fused->weight.dtype(), fused->geometry) ||
        !(is_constant(node.inputs[2], Value()) || affine.append_bias(constant_tensor(node.inputs[2])))) {
      return;
    }
    if (!sums_exactly(fused->weight)) take_affine(chain, affine);
    // In PyTorch, the residual has a say in the strides of the sum.
    chain.take_epilogue(fused->epilogue, [&](const ir::Node& sum) { return !observers_.is_observed(sum.outputs[0]); });

    fused->epilogue.bias = affine.shift();
    fused->scale = affine.scale();
    fused->cache = cached_weight(context_, describe_packing(*fused), fused->weight);
    if (returned_.contains(chain.result())) fused->layout = Layout::Contiguous;
    if (observers_.is_observed(chain.result())) fused->layout = Layout::AsPyTorch;
    for (const ir::Node* absorbed : chain.nodes()) rewriter_.remove(absorbed);
    join_previous(matches_.emplace(chain.result()->id, Match{fused, chain, node.location}).first->second);
  }

  /// Starts at the padding before the convolution, if `geometry` can absorb it.
  ChainMatcher start_chain(const ir::Node& convolution, const WeightOperand& weight,
                           ConvolutionGeometry& geometry) const {
    const ir::Node* pad = convolution.inputs[0]->producer;
    if (const std::optional<ConvolutionGeometry> padded = with_padding_of(pad, geometry)) {
      ChainMatcher chain(uses_, aliases_, rewriter_, *pad, pad->inputs[0], weight.nodes);
      if (chain.next() == &convolution) {
        geometry = *padded;
        chain.take(convolution);
        return chain;
      }
    }
    return {uses_, aliases_, rewriter_, convolution, convolution.inputs[0], weight.nodes};
  }

  static void take_affine(ChainMatcher& chain, ChannelAffine& affine) {
    const auto is_ready = [&](const ir::Variable* input) { return input == chain.result() || is_known(input); };
    while (const ir::Node* user = chain.next()) {
      if (!std::ranges::all_of(user->inputs, is_ready) || !affine.append(*user, chain.result())) return;
      chain.take(*user);
    }
  }

  /// Lets a depthwise convolution run together with the dense one before it and the pointwise one after it.
  void join_previous(Match& match) {
    const auto found = matches_.find(match.chain.input()->id);
    if (found == matches_.end()) return;
    const Match& previous = found->second;
    const FusedConvolution& first = *previous.fused;
    const FusedConvolution& second = *match.fused;
    const bool suits = is_depthwise(second) ? first.geometry.groups == 1 && !first.previous
                                            : is_depthwise(first) && is_pointwise(second);
    if (!suits || first.weight.dim() != second.weight.dim() || first.weight.dtype() != second.weight.dtype() ||
        previous.chain.residual() != nullptr || second.layout == Layout::AsPyTorch ||
        uses_.only_user(match.chain.input()) != match.chain.nodes().front() ||
        aliases_.is_written_between(previous.chain.input(), previous.chain.nodes().back(),
                                    match.chain.nodes().back())) {
      return;
    }
    match.fused->previous = previous.fused;
    match.chain.prepend(previous.chain);
    match.location = previous.location;
    matches_.erase(found);
  }

  void replace(const Match& match) {
    ir::Variable* residual = match.chain.residual();
    std::vector<ir::Variable*> inputs{match.chain.input(), rewriter_.constant(Value::opaque(match.fused)),
                                      residual != nullptr ? residual : rewriter_.constant(Value())};
    match.chain.record(*match.fused, inputs);
    ir::Node* call = rewriter_.call_before(match.chain.nodes().back(), "modelrun::convolve", std::move(inputs));
    call->location = match.location;
    std::string steps;
    for (const ir::Node* node : match.chain.nodes()) {
      steps += (steps.empty() ? "" : " ") + node->kind.substr(node->kind.rfind(':') + 1);
    }
    call->set_attribute("steps", steps);
    rewriter_.replace(match.chain.result(), call->outputs[0]);
  }

  PassContext& context_;
  const Uses uses_;
  const Aliases aliases_;
  const StrideObservers observers_;
  const std::unordered_set<const ir::Variable*> returned_;
  Rewriter rewriter_;
  /// By the id of the result.
  std::map<size_t, Match> matches_;
};

}  // namespace

void fuse_convolutions(PassContext& context) {
  bool convolves = false;
  for_each_node(context.graph.body(), [&](const ir::Node* node) { convolves |= find_convolution(*node) != nullptr; });
  if (convolves) Fuser(context).run();
}

}  // namespace modelrun
