#pragma once

#include <torch/library.h>

#include "autograd.h"

inline torch::List<torch::Tensor> repeated(torch::Tensor x, double scale, int64_t count) {
  torch::List<torch::Tensor> copies;
  for (int64_t index = 0; index < count; ++index) copies.push_back(x * scale);
  return copies;
}

inline std::tuple<std::string, int64_t> described(const std::string& prefix, at::IntArrayRef sizes, at::TensorList more,
                                                  const std::optional<torch::Tensor>& maybe) {
  return {prefix + c10::str(sizes), static_cast<int64_t>(more.size()) + maybe.has_value()};
}

inline torch::Tensor cube_on_cpu(const torch::Tensor& x) {
  const torch::Tensor result = x.contiguous().clone();
  float* elements = result.data_ptr<float>();
  for (int64_t index = 0; index < x.numel(); ++index) elements[index] *= elements[index] * elements[index];
  return result;
}

inline torch::Tensor cube(const torch::Tensor& x) {
  static const auto op = c10::Dispatcher::singleton().findSchemaOrThrow("host::cube", "").typed<decltype(cube)>();
  return op.call(x);
}

struct Cube : torch::autograd::Function<Cube> {
  static torch::Tensor forward(AutogradContext* context, const torch::Tensor& x) {
    context->save_for_backward({x});
    at::AutoDispatchBelowADInplaceOrView below;
    return cube(x);
  }
  static variable_list backward(AutogradContext* context, const variable_list& grads) {
    return {grads[0] * 3 * context->get_saved_variables()[0].square()};
  }
};

// The kernels come before the definition, as they may from another file.
TORCH_LIBRARY_IMPL(host, CPU, m) { m.impl("cube", TORCH_FN(cube_on_cpu)); }
TORCH_LIBRARY_IMPL(host, Autograd, m) {
  m.impl("cube", [](const torch::Tensor& x) { return Cube::apply(x); });
}
TORCH_LIBRARY_IMPL(host, CUDA, m) { m.impl("only_on_gpu", cube_on_cpu); }

TORCH_LIBRARY(host, m) {
  m.def("cube(Tensor x) -> Tensor");
  m.def("only_on_gpu(Tensor x) -> Tensor");
  m.def("repeated", repeated);
  m.def("repeated.usual(Tensor x, float scale=2, int count=1) -> Tensor[]", &repeated);
  m.def("described", described);
  m.def("grow(Tensor(a!) x, int[](b!) sizes) -> ()",
        [](torch::Tensor x, c10::List<int64_t> sizes) { sizes.push_back(x.add_(1).size(0)); });
}

static const auto older_registry = torch::RegisterOperators("old::negated", [](torch::Tensor x) {
                                     return -x;
                                   }).op("old::repeated(Tensor x, float scale, int count) -> Tensor[]", &repeated);

template <class... Args>
torch::jit::Stack call(const std::string& name, Args&&... arguments) {
  torch::jit::Stack stack{"below"};
  torch::jit::push(stack, std::forward<Args>(arguments)...);
  torch::jit::getAllOperatorsFor(torch::jit::Symbol::fromQualString(name)).front()->getOperation()(stack);
  return stack;
}

inline void operators() {
  for (const char* name : {"host::repeated", "host::described", "host::grow", "old::negated", "host::absent"}) {
    for (const auto& op : torch::jit::getAllOperatorsFor(c10::Symbol::fromQualString(name))) {
      std::cout << op->schema().name() << '.' << op->schema().overload_name() << op->schema().returns().size();
      for (const c10::Argument& argument : op->schema().arguments()) {
        std::cout << ' ' << argument.type()->str() << ' ' << argument.name() << '='
                  << argument.default_value().value_or("required");
      }
      std::cout << '\n';
    }
  }
  torch::jit::Stack stack = call("old::repeated", torch::ones(1), 2.5, 2);
  std::vector<torch::Tensor> copies;
  torch::jit::pop(stack, copies);
  std::cout << copies.size() << copies[1] << torch::jit::pop(stack) << stack.size() << '\n';
  SHOW(call("host::described", "sizes", std::vector<int64_t>{1, 2}, copies, torch::IValue()));
  SHOW(call("aten::relu", torch::tensor({-1, 1})));
  const c10::List<int64_t> sizes;
  SHOW(call("host::grow", copies[0], sizes));
  std::cout << copies[0] << sizes.vec() << '\n';
  FAILS_SAYING(71, call("host::only_on_gpu", torch::ones(1)));
  FAILS(c10::Dispatcher::singleton().findSchemaOrThrow("host::cube", "absent"));
  FAILS(torch::RegisterOperators("old::wrong(Tensor x, int n) -> Tensor", &cube_on_cpu));

  const torch::Tensor x = variable(3);
  SHOW(torch::autograd::grad({cube(x).sum()}, {x})[0]);
  SHOW(torch::autograd::grad({call("old::negated", x).back().toTensor().sum()}, {x})[0]);
  torch::jit::Module module = torch::jit::load(folder + "/custom.pt");
  SHOW(module.forward({x.detach()}));
  module.forward({x}).toTensor().sum().backward();
  SHOW(x.grad());
}
