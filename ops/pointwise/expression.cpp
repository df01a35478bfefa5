#include "ops/pointwise/expression.h"

#include "backends/backend.h"
#include "core/base/check.h"
#include "core/tensor/layout.h"
#include "core/tensor/overlap.h"

namespace modelrun {
namespace {

/// Positive if dimension `a` should lie outside `b`, negative if inside, and 0 if no input has a preference.
/// The first input that has one decides.
int compare_dimensions(std::span<const Operand> inputs, const Shape& sizes, int64_t a, int64_t b) {
  for (const Operand& input : inputs) {
    if (input.tensor == nullptr) continue;
    const auto stride = [&](int64_t dim) -> int64_t {
      const int64_t own = dim - (static_cast<int64_t>(sizes.size()) - input.tensor->dim());
      return own < 0 || input.tensor->sizes()[own] != sizes[dim] ? 0 : input.tensor->strides()[own];
    };
    if (stride(a) == 0 || stride(b) == 0) continue;
    if (stride(a) != stride(b)) return stride(a) > stride(b) ? 1 : -1;
    if (sizes[a] > sizes[b]) return 1;
  }
  return 0;
}

/// The comparison is no strict order, so the result depends on the algorithm: this is PyTorch's insertion sort.
Shape strides_following(std::span<const Operand> inputs, const Shape& sizes) {
  Shape innermost_first;
  for (auto dim = static_cast<int64_t>(sizes.size()); dim-- > 0;) innermost_first.push_back(dim);
  for (size_t next = 1; next < sizes.size(); ++next) {
    size_t place = next;
    for (size_t earlier = next; earlier-- > 0;) {
      const int order = compare_dimensions(inputs, sizes, innermost_first[earlier], innermost_first[place]);
      if (order < 0) break;
      if (order == 0) continue;
      std::swap(innermost_first[earlier], innermost_first[place]);
      place = earlier;
    }
  }
  Shape strides = sizes;
  int64_t stride = 1;
  for (const int64_t dim : innermost_first) {
    strides[dim] = stride;
    stride = checked_mul(stride, std::max<int64_t>(sizes[dim], 1));
  }
  return strides;
}

/// As in PyTorch, a CPU tensor with no dimensions goes with tensors on any device.
bool is_host_number(const Tensor& tensor) { return tensor.dim() == 0 && tensor.device().is_cpu(); }

void check_same_device(Device a, Device b) {
  MODELRUN_CHECK(a == b, "Expected all tensors to be on the same device, but found at least two devices, {} and {}!", a,
                 b);
}

}  // namespace

void Expression::fail_too_long() { fail("the elementwise expression is too long"); }

const Tensor& Expression::keep(Tensor temporary) {
  // Inputs point into the list, so it must never move. An input is replaced at most once.
  temporaries_.reserve(2 * kMaxProgramInputs);
  return temporaries_.emplace_back(std::move(temporary));
}

Term Expression::operator()(Tensor&& temporary) {
  next_input();
  return (*this)(keep(std::move(temporary)));
}

Term Expression::add_step(const Step& step) {
  if (step_count_ == kMaxProgramSteps) fail_too_long();
  steps_[step_count_] = step;
  return {this, result_of(step_count_++)};
}

const Tensor* Expression::plain_layout() const {
  const Tensor* first = nullptr;
  for (const Operand& input : inputs()) {
    const Tensor* tensor = input.tensor;
    if (tensor == nullptr) continue;
    if (!tensor->is_contiguous()) return nullptr;
    if (first == nullptr) {
      first = tensor;
    } else if (tensor->device() != first->device() || (tensor->dim() > 0 && tensor->sizes() != first->sizes())) {
      return nullptr;
    }
  }
  return first;
}

Expression::Layout Expression::layout() const {
  Layout result;
  std::optional<Device> device;
  bool contiguous = true;
  for (const Operand& input : inputs()) {
    if (input.tensor == nullptr || is_host_number(*input.tensor)) continue;
    if (device) check_same_device(*device, input.tensor->device());
    device = input.tensor->device();
    contiguous = contiguous && input.tensor->is_contiguous();
    result.sizes = broadcast_sizes(result.sizes, input.tensor->sizes());
  }
  result.strides = contiguous ? contiguous_strides(result.sizes) : strides_following(inputs(), result.sizes);
  result.device = device.value_or(Device());
  return result;
}

Tensor Expression::evaluate(Term result, DType dtype) {
  const Layout where = layout();
  Tensor out = empty_strided(where.sizes, where.strides, dtype, where.device);
  evaluate_into(result, out);
  return out;
}

void Expression::evaluate_into(Term result, const Tensor& out) {
  const Device device = out.device();
  for (Operand& input : inputs()) {
    if (input.tensor == nullptr || input.tensor->device() == device) continue;
    if (!is_host_number(*input.tensor)) check_same_device(device, input.tensor->device());
    input = input.tensor->item();
  }
  const ElementwiseKernels& kernels = backend_for(device).elementwise();
  if (result.slot >= kMaxProgramInputs) {
    kernels.evaluate({steps_.data(), result.slot - kMaxProgramInputs + 1}, compute_, inputs(), out);
  } else if (const Operand& input = inputs_[result.slot]; input.tensor == nullptr) {
    kernels.fill(input.number, out);
  } else if (!input.tensor->is_same(out)) {
    kernels.copy(*input.tensor, out);
  }
}

void Expression::update(Term result, const Tensor& target) {
  check_no_internal_overlap(target);
  for (Operand& input : inputs()) {
    if (input.tensor == nullptr || input.tensor->is_same(target)) continue;
    if (input.tensor->sizes() != target.sizes()) {
      const Shape sizes = broadcast_sizes(target.sizes(), input.tensor->sizes());
      MODELRUN_CHECK(sizes == target.sizes(), "output with shape {} doesn't match the broadcast shape {}",
                     target.sizes(), sizes);
    }
    if (overlap_between(target, *input.tensor) != Overlap::Partial) continue;
    // PyTorch detects the clash only between dense tensors. The others often just interleave, as two columns do.
    MODELRUN_CHECK(!is_dense(target) || !is_dense(*input.tensor),
                   "unsupported operation: some elements of the input tensor and the written-to tensor refer to a "
                   "single memory location. Please clone() the tensor before performing the operation.");
    input.tensor = &keep(input.tensor->clone());
  }
  evaluate_into(result, target);
}

Tensor map_elements(Math function, const Tensor& x, DType dtype) {
  Expression expression(x.dtype());
  return expression.evaluate(apply(function, expression(x)), dtype);
}

}  // namespace modelrun
