#include "ops/gradients/support.h"

#include <modelrun/autograd.h>

#include "core/base/check.h"
#include "core/dispatch/builtin.h"
#include "core/dispatch/dispatch.h"

namespace modelrun::autograd {
namespace {

std::vector<Tensor> result_tensors(const Value& returned) {
  std::vector<Tensor> tensors;
  for (const Value& result : returned.is_tuple() ? returned.items() : std::span(&returned, 1)) {
    for_each_tensor(result, [&](const Tensor& tensor) { tensors.push_back(tensor); });
  }
  return tensors;
}

void trace_elements(Backward& backward, const std::vector<size_t>& moved, std::optional<size_t> fill) {
  // Elements are numbered from 1 in float64, which every such operator takes, and 0 is left for what it fills in.
  const Device device = backward.grad().device();
  int64_t count = 1;
  ValueList registers;
  for (size_t index = 0; index < backward.argument_count(); ++index) {
    if (std::ranges::find(moved, index) == moved.end()) {
      const bool is_fill = index == fill && backward[index].is_scalar();
      registers.push_back(is_fill ? Value(0.0) : backward[index]);
      continue;
    }
    std::vector<Tensor> numbers;
    for (const OutputForm& form : backward.saved_argument(index).forms()) {
      numbers.push_back((arange(form.sizes.product(), DType::Float64, device) + count).reshape(form.sizes));
      count += numbers.back().numel();
    }
    registers.push_back(backward.saved_argument(index).with_tensors(numbers));
  }
  registers.resize(backward.argument_count() + backward.result_count());
  call_on(registers, backward.argument_count(), [&](Call call) {
    const NoGradGuard no_grad;
    backward.op().run_kernel(call);
  });

  const Tensor totals = zeros({count}, backward.grad().dtype(), device);
  const std::vector<Tensor> sources =
      result_tensors(Value::tuple(ValueList(registers.begin() + backward.argument_count(), registers.end())));
  for (size_t n = 0; n < sources.size(); ++n) {
    if (!backward.has_grad(n) || sources[n].numel() == 0) continue;
    aten("index_add_",
         {totals, 0, sources[n].to(DType::Int64).reshape({-1}), backward.grad(n).to(totals.dtype()).reshape({-1})});
  }
  int64_t start = 1;
  for (const size_t index : moved) {
    const std::vector<OutputForm>& forms = backward.saved_argument(index).forms();
    for (size_t n = 0; n < forms.size(); start += forms[n++].sizes.product()) {
      backward.set(index, totals.narrow(0, start, forms[n].sizes.product()).reshape(forms[n].sizes), n);
    }
  }
}

}  // namespace

Tensor aten(std::string_view name, std::initializer_list<Value> arguments) {
  return call_op(fmt::format("aten::{}", name), arguments).to_tensor();
}

Tensor operand(Backward& backward, size_t index) {
  const Tensor& gradient = backward.grad();
  const Value& value = backward[index];
  return value.is_tensor() ? value.to_tensor().to(gradient.dtype())
                           : full({}, value.to_scalar(), gradient.dtype(), gradient.device());
}

Tensor masked(const Tensor& gradient, const Tensor& condition) {
  return aten("where.ScalarOther", {condition, gradient, 0});
}

Tensor zeros_for(Backward& backward, size_t index) {
  return zeros(backward.sizes(index), backward.grad().dtype(), backward.grad().device());
}

Tensor summed_product(const Tensor& a, const Tensor& b, const OutputForm& form) {
  return op<"modelrun::contract">(a, b, form.sizes, form.strides);
}

Tensor conjugate(const Tensor& x) { return is_complex(x.dtype()) ? op<"aten::conj_physical">(x) : x; }

Tensor is_zero(const Tensor& x) { return op<"aten::eq.Scalar">(x, 0); }

bool any(const Tensor& mask) { return op<"aten::any">(mask).item<bool>(); }

void differentiate_parts(Backward& backward, Value (*forward)(Arguments)) {
  const bool is_recorded = is_grad_enabled();
  const GradModeGuard recording(true);
  ValueList arguments;
  std::vector<Tensor> leaves;
  std::vector<std::pair<size_t, size_t>> places;
  for (size_t index = 0; index < backward.argument_count(); ++index) {
    std::vector<Tensor> tensors;
    for_each_tensor(backward[index], [&](const Tensor& tensor) {
      tensors.push_back(tensor);
      if (!backward.wants(index) || !is_differentiable(tensor.dtype())) return;
      // A copy, so that each element, and each use of one tensor as two arguments, gets its own gradient.
      tensors.back() = tensor.requires_grad() ? tensor.clone() : tensor.detach().contiguous().set_requires_grad();
      leaves.push_back(tensors.back());
      places.emplace_back(index, tensors.size() - 1);
    });
    arguments.push_back(backward.saved_argument(index).with_tensors(tensors));
  }
  const std::vector<Tensor> results = result_tensors(forward(arguments));
  std::vector<Tensor> outputs;
  GradOptions options{.create_graph = is_recorded, .allow_unused = true};
  for (size_t n = 0; n < backward.grad_count(); ++n) {
    if (!backward.has_grad(n) || backward.grad(n).numel() == 0) continue;
    MODELRUN_CHECK(n < results.size(), "result {} of this operator has no gradient", n);
    if (!results[n].requires_grad()) continue;
    outputs.push_back(results[n]);
    options.seeds.push_back(backward.grad(n).reshape(results[n].sizes()));
  }
  std::vector<Tensor> gradients = grad(outputs, leaves, options);
  for (size_t index = 0; index < leaves.size(); ++index) {
    if (!gradients[index].defined()) gradients[index] = zeros_like(leaves[index]);
  }
  for (size_t index = 0; index < places.size(); ++index)
    backward.set(places[index].first, gradients[index], places[index].second);
}

void define_by_parts(Names names, Value (*forward)(Arguments)) {
  define_nonholomorphic(names, kSavesArguments, [forward](Backward& b) { differentiate_parts(b, forward); });
}

void define_by_tracing(Names names, std::initializer_list<size_t> moved, std::optional<size_t> fill) {
  define(names, kSavesNothing, [moved = std::vector(moved), fill](Backward& b) { trace_elements(b, moved, fill); });
}

}  // namespace modelrun::autograd
