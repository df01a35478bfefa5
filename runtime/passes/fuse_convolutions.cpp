// Turns [zero padding,] convolution [, batch norm...] [, residual] [, activation] [, residual] into one operator.
#include <algorithm>

#include "core/base/check.h"
#include "ops/fused/fused_convolution.h"
#include "ops/nn/convolution.h"
#include "runtime/analysis/stride_observers.h"
#include "runtime/passes/activations.h"
#include "runtime/passes/channel_affine.h"
#include "runtime/passes/pass.h"
#include "runtime/passes/rewriter.h"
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

/// Empty unless the node is a valid convolution in which only the image is not a constant.
std::optional<ConvolutionGeometry> constant_geometry(const ir::Node& node) {
  const auto* entry = std::ranges::find(kConvolutions, node.kind, &std::pair<std::string_view, int64_t>::first);
  if (entry == std::end(kConvolutions) || node.overload == "out" ||
      !std::all_of(node.inputs.begin() + 1, node.inputs.end(), is_known)) {
    return std::nullopt;
  }
  const Tensor weight = constant_tensor(node.inputs[1]);
  if (!weight.defined() || weight.numel() == 0 || (entry->second != 0 && entry->second != weight.dim())) {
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

/// What `node` adds to `value` without changing it, or null.
ir::Variable* residual_of(const ir::Node& node, const ir::Variable* value) {
  const bool adds = is_op(&node, "aten::add.Tensor") || (is_op(&node, "aten::add_.Tensor") && node.inputs[0] == value);
  if (!adds || !is_constant(node.inputs[2], 1)) return nullptr;
  return node.inputs[node.inputs[0] == value ? 1 : 0];
}

/// Whether the weight gives exact sums over integers, which folding a factor into it would spoil.
bool sums_exactly(const Tensor& weight) {
  const Tensor floats = weight.to(Device()).to(DType::Float32).contiguous();
  return is_fixed_point({floats.data<const float>(), static_cast<size_t>(floats.numel())});
}

bool is_depthwise(const FusedConvolution& fused) {
  const ConvolutionGeometry& geometry = fused.geometry;
  return geometry.groups > 1 && geometry.groups == fused.weight.size(0) && fused.weight.size(1) == 1;
}

bool is_pointwise(const FusedConvolution& fused) {
  return fused.geometry.groups == 1 && fused.weight.numel() == fused.weight.size(0) * fused.weight.size(1);
}

/// One convolution and the nodes that have joined it so far.
struct Match {
  Ref<FusedConvolution> fused = make_ref<FusedConvolution>();
  std::vector<const ir::Node*> nodes;
  ir::Variable* residual = nullptr;
  const ir::Node* addition = nullptr;
  std::shared_ptr<const ir::Location> location;

  ir::Variable* input() const { return nodes.front()->inputs[0]; }
  ir::Variable* result() const { return nodes.back()->outputs[0]; }

  void add(const ir::Node& node) {
    const ir::Variable* value = nodes.empty() ? node.inputs[0] : result();
    FusedConvolution::Step step{.op = operator_of(node)};
    for (const ir::Variable* operand : node.inputs) {
      if (operand == value) step.value_slot = step.arguments.size();
      if (&node == addition && operand == residual) step.residual_slot = step.arguments.size();
      step.arguments.push_back(ir::constant_value(*operand).value_or(Value()));
    }
    fused->steps.push_back(std::move(step));
    nodes.push_back(&node);
  }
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
    const std::optional<ConvolutionGeometry> geometry = constant_geometry(node);
    if (!geometry) return;
    Match match;
    FusedConvolution& fused = *match.fused;
    fused.weight = constant_tensor(node.inputs[1]);
    fused.geometry = *geometry;
    absorb_padding(match, node);
    ChannelAffine affine(fused.weight, convolution_output_channels(fused.weight.sizes(), fused.geometry));
    if (!has_convolution_kernel(fused.weight.dtype(), fused.geometry) ||
        !(is_constant(node.inputs[2], Value()) || affine.append_bias(constant_tensor(node.inputs[2])))) {
      return;
    }
    match.add(node);
    if (!sums_exactly(fused.weight)) absorb_affine(match, affine);
    absorb_residual(match);
    absorb_activation(match);
    fused.epilogue.residual_last = absorb_residual(match);

    fused.epilogue.bias = affine.shift();
    fused.scaled_weight = shared_weight(fused, affine.scale());
    if (returned_.contains(match.result())) fused.layout = Layout::Contiguous;
    if (observers_.is_observed(match.result())) fused.layout = Layout::AsPyTorch;
    for (const ir::Node* absorbed : match.nodes) rewriter_.remove(absorbed);
    match.location = node.location;
    join_previous(match);
    const size_t result = match.result()->id;
    matches_.emplace(result, std::move(match));
  }

  void absorb_padding(Match& match, const ir::Node& convolution) const {
    const ir::Node* pad = convolution.inputs[0]->producer;
    const std::optional<ConvolutionGeometry> padded = with_padding_of(pad, match.fused->geometry);
    if (!padded || uses_.only_user(convolution.inputs[0]) != &convolution ||
        aliases_.is_written_between(pad->inputs[0], pad, &convolution)) {
      return;
    }
    match.fused->geometry = *padded;
    match.add(*pad);
  }

  /// The only reader of the match's result, if the whole match could just as well run in its place.
  const ir::Node* next_user(const Match& match) const {
    const ir::Node* user = uses_.only_user(match.result());
    if (user == nullptr || rewriter_.is_removed(user) || user->outputs.empty() ||
        aliases_.is_written_between(match.input(), match.nodes.back(), user) ||
        (match.residual != nullptr && aliases_.is_written_between(match.residual, match.addition, user))) {
      return nullptr;
    }
    const auto is_unused = [&](const ir::Variable* output) { return uses_.users(output).empty(); };
    return std::all_of(user->outputs.begin() + 1, user->outputs.end(), is_unused) ? user : nullptr;
  }

  void absorb_affine(Match& match, ChannelAffine& affine) const {
    while (const ir::Node* user = next_user(match)) {
      const bool has_constant_operands = std::ranges::all_of(
          user->inputs, [&](const ir::Variable* input) { return input == match.result() || is_known(input); });
      if (!has_constant_operands || !affine.append(*user, match.result())) return;
      match.add(*user);
    }
  }

  bool absorb_residual(Match& match) const {
    const ir::Node* user = match.residual == nullptr ? next_user(match) : nullptr;
    // In PyTorch, the residual has a say in the strides of the sum.
    if (user == nullptr || observers_.is_observed(user->outputs[0])) return false;
    match.residual = residual_of(*user, match.result());
    if (match.residual == nullptr) return false;
    match.addition = user;
    match.add(*user);
    return true;
  }

  void absorb_activation(Match& match) const {
    const ir::Node* user = next_user(match);
    const std::optional<Activation> activation = user != nullptr ? activation_of(*user) : std::nullopt;
    if (!activation) return;
    match.fused->epilogue.activation = *activation;
    match.add(*user);
  }

  /// Packs a weight once, however many nodes and methods use it in the same way.
  Ref<ConvolutionWeight> shared_weight(const FusedConvolution& fused, const Tensor& scale) {
    const Tensor& weight = fused.weight;
    const ConvolutionGeometry& geometry = fused.geometry;
    std::string key =
        fmt::format("convolution {} {} {} {} {} {} {} {} {} {} {} ", fmt::ptr(weight.raw_data()),
                    weight.storage()->version(), weight.dtype(), weight.sizes(), weight.strides(), geometry.stride,
                    geometry.padding, geometry.end_padding, geometry.dilation, geometry.groups, geometry.transposed);
    if (scale.defined()) key.append(reinterpret_cast<const char*>(scale.to(Device()).raw_data()), scale.nbytes());
    Value& entry = (context_.shared != nullptr ? *context_.shared : unshared_)[key];
    if (entry.is_none()) {
      const auto release = [file = context_.file, weight] {
        if (file != nullptr) file->release_pages(*weight.storage());
      };
      entry = Value::opaque(make_ref<ConvolutionWeight>(weight, scale, geometry, release));
    }
    return Ref<ConvolutionWeight>::share(entry.to_opaque<ConvolutionWeight>());
  }

  /// Lets a depthwise convolution run together with the dense one before it and the pointwise one after it.
  void join_previous(Match& match) {
    const auto found = matches_.find(match.input()->id);
    if (found == matches_.end()) return;
    const Match& previous = found->second;
    const FusedConvolution& first = *previous.fused;
    const FusedConvolution& second = *match.fused;
    const bool suits = is_depthwise(second) ? first.geometry.groups == 1 && !first.previous
                                            : is_depthwise(first) && is_pointwise(second);
    if (!suits || first.weight.dim() != second.weight.dim() || first.weight.dtype() != second.weight.dtype() ||
        previous.residual != nullptr || second.layout == Layout::AsPyTorch ||
        uses_.only_user(match.input()) != match.nodes.front() ||
        aliases_.is_written_between(previous.input(), previous.nodes.back(), match.nodes.back())) {
      return;
    }
    match.fused->previous = previous.fused;
    match.nodes.insert(match.nodes.begin(), previous.nodes.begin(), previous.nodes.end());
    match.location = previous.location;
    matches_.erase(found);
  }

  void replace(const Match& match) {
    std::vector<ir::Variable*> inputs{match.input(), rewriter_.constant(Value::opaque(match.fused))};
    if (match.residual != nullptr) inputs.push_back(match.residual);
    ir::Node* call = rewriter_.call_before(match.nodes.back(), "modelrun::convolve", std::move(inputs));
    call->location = match.location;
    std::string steps;
    for (const ir::Node* node : match.nodes) {
      steps += (steps.empty() ? "" : " ") + node->kind.substr(node->kind.rfind(':') + 1);
    }
    call->set_attribute("steps", steps);
    rewriter_.replace(match.result(), call->outputs[0]);
  }

  PassContext& context_;
  const Uses uses_;
  const Aliases aliases_;
  const StrideObservers observers_;
  const std::unordered_set<const ir::Variable*> returned_;
  Rewriter rewriter_;
  std::map<std::string, Value> unshared_;
  /// By the id of the result.
  std::map<size_t, Match> matches_;
};

}  // namespace

void fuse_convolutions(PassContext& context) {
  bool convolves = false;
  for_each_node(context.graph.body(), [&](const ir::Node* node) { convolves |= constant_geometry(*node).has_value(); });
  if (convolves) Fuser(context).run();
}

}  // namespace modelrun
