#include "runtime/passes/channel_affine.h"

#include <algorithm>
#include <cmath>

#include "runtime/passes/rewriter.h"

namespace modelrun {
namespace {

bool all_equal(const std::vector<double>& numbers, double value) {
  return std::ranges::all_of(numbers, [value](double number) { return number == value; });
}

}  // namespace

ChannelAffine::ChannelAffine(const StoredWeight& like, int64_t channels)
    : rank_(like.dim()), dtype_(like.dtype()), device_(like.device()), scale_(channels, 1), shift_(channels, 0) {}

bool ChannelAffine::append_bias(const Tensor& bias) {
  return bias.defined() && bias.dtype() == dtype_ && append(filled(1), vector_of(bias));
}

bool ChannelAffine::append(const ir::Node& node, const ir::Variable* value) {
  if (is_op(&node, "aten::batch_norm") || is_op(&node, "aten::native_batch_norm")) {
    return is_constant(node.inputs[5], false) && append_batch_norm(node, 7);
  }
  if (is_op(&node, "aten::_native_batch_norm_legit_no_training")) return append_batch_norm(node, 6);
  return append_arithmetic(node, value);
}

Tensor ChannelAffine::scale() const {
  return all_equal(scale_, 1) ? Tensor() : tensor(scale_).to(DType::Float32).to(device_);
}

Tensor ChannelAffine::shift() const {
  if (all_equal(shift_, 0)) return {};
  // A rounded shift errs alike at every pixel, so it is rounded only for a GPU's library, to which we give one dtype.
  return tensor(shift_).to(device_.is_cpu() ? DType::Float32 : dtype_).to(device_);
}

bool ChannelAffine::append(const Numbers& scale, const Numbers& shift) {
  if (scale.empty() || shift.empty()) return false;
  // Beyond these, a folded weight could overflow or lose its digits where the program's own result would not.
  const double largest_scale = dtype_ == DType::Float16 ? 1e3 : 1e12;
  const double largest_shift = dtype_ == DType::Float16 ? 6e4 : 1e30;
  Numbers new_scale = scale_;
  Numbers new_shift = shift_;
  for (size_t channel = 0; channel < scale_.size(); ++channel) {
    new_scale[channel] *= scale[channel];
    new_shift[channel] = new_shift[channel] * scale[channel] + shift[channel];
    if (!(std::abs(new_scale[channel]) <= largest_scale && std::abs(new_shift[channel]) <= largest_shift)) return false;
  }
  const auto is_tiny = [&](double factor) { return std::abs(factor) * largest_scale < 1; };
  if (std::ranges::all_of(new_scale, is_tiny) && !all_equal(scale, 0)) return false;
  scale_ = std::move(new_scale);
  shift_ = std::move(new_shift);
  return true;
}

bool ChannelAffine::append_batch_norm(const ir::Node& node, size_t epsilon_index) {
  const auto operand = [&](size_t index) { return vector_of(constant_tensor(node.inputs[index])); };
  Numbers scale = is_constant(node.inputs[1], Value()) ? filled(1) : operand(1);
  Numbers shift = is_constant(node.inputs[2], Value()) ? filled(0) : operand(2);
  const Numbers mean = operand(3);
  const Numbers variance = operand(4);
  const std::optional<Value> epsilon = ir::constant_value(*node.inputs[epsilon_index]);
  if (scale.empty() || shift.empty() || mean.empty() || variance.empty() || !epsilon || !epsilon->is_double()) {
    return false;
  }
  for (size_t channel = 0; channel < scale.size(); ++channel) {
    scale[channel] /= std::sqrt(variance[channel] + epsilon->to_double());
    shift[channel] -= mean[channel] * scale[channel];
  }
  return append(scale, shift);
}

bool ChannelAffine::append_arithmetic(const ir::Node& node, const ir::Variable* value) {
  if ((node.overload != "Tensor" && node.overload != "Scalar") || node.inputs.size() < 2) return false;
  std::string_view name = node.kind;
  const bool is_first = node.inputs[0] == value;
  if (name.ends_with('_') && is_first) name.remove_suffix(1);
  const bool multiplies = name == "aten::mul" || (name == "aten::div" && is_first);
  const bool adds = (name == "aten::add" || (name == "aten::sub" && is_first)) && is_constant(node.inputs[2], 1);
  if (!multiplies && !adds) return false;
  Numbers operand = broadcast_of(node.inputs[is_first ? 1 : 0]);
  for (double& number : operand) {
    if (name == "aten::div") number = 1 / number;
    if (name == "aten::sub") number = -number;
  }
  return multiplies ? append(operand, filled(0)) : append(filled(1), operand);
}

ChannelAffine::Numbers ChannelAffine::filled(double value) const {
  Numbers numbers(scale_.size(), value);
  return numbers;
}

ChannelAffine::Numbers ChannelAffine::vector_of(const Tensor& tensor) const {
  // A batch norm may keep float32 statistics for half-precision images.
  const bool fits = tensor.defined() && tensor.sizes() == Shape{std::ssize(scale_)} &&
                    (tensor.dtype() == dtype_ || tensor.dtype() == DType::Float32);
  return fits ? tensor.to_vector<double>() : Numbers();
}

ChannelAffine::Numbers ChannelAffine::broadcast_of(const ir::Variable* operand) const {
  const std::optional<Value> constant = ir::constant_value(*operand);
  if (constant && (constant->is_int() || constant->is_double())) return filled(constant->to_double());
  const Tensor tensor = constant_tensor(operand);
  if (!tensor.defined() || tensor.dtype() != dtype_ || tensor.dim() > rank_) return {};
  if (tensor.numel() == 1) return filled(tensor.item<double>());
  const bool varies_by_channel =
      tensor.dim() >= rank_ - 1 && tensor.numel() == std::ssize(scale_) && tensor.size(1 - rank_) == tensor.numel();
  return varies_by_channel ? tensor.to_vector<double>() : Numbers();
}

}  // namespace modelrun
