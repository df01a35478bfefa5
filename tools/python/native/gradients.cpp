#include <nanobind/stl/vector.h>

#include <algorithm>

#include "dlpack_tensors.h"
#include "values.h"

namespace modelrun::python {
namespace {

using namespace nb::literals;

Tensor read_seed(nb::handle seed) { return seed.is_none() ? Tensor() : to_value(seed, TypeKind::Tensor).to_tensor(); }

std::vector<Tensor> tensors_of(const std::vector<TensorHandle>& handles) {
  std::vector<Tensor> tensors(handles.size());
  std::ranges::transform(handles, tensors.begin(), &TensorHandle::tensor);
  return tensors;
}

void run_backward(const TensorHandle& self, nb::handle gradient, bool retain_graph, bool create_graph) {
  const Tensor seed = read_seed(gradient);
  without_gil([&] { self.tensor.backward(seed, retain_graph, create_graph); });
}

nb::object gradients(const std::vector<TensorHandle>& outputs, const std::vector<TensorHandle>& inputs,
                     const nb::sequence& seeds, bool retain_graph, bool create_graph, bool allow_unused) {
  GradOptions options{.retain_graph = retain_graph, .create_graph = create_graph, .allow_unused = allow_unused};
  for (const nb::handle seed : seeds) options.seeds.push_back(read_seed(seed));
  const Value results = without_gil([&] { return Value(grad(tensors_of(outputs), tensors_of(inputs), options)); });
  return to_python(results, Shared::Copied, create_graph);
}

}  // namespace

void bind_gradients(nb::module_& module) {
  nb::borrow<nb::class_<TensorHandle>>(module.attr("Tensor"))
      .def_prop_ro("requires_grad", [](const TensorHandle& self) { return self.tensor.requires_grad(); })
      .def_prop_ro("grad", [](const TensorHandle& self) { return to_python(self.tensor.grad(), Shared::Copied); })
      .def(
          "requires_grad_",
          [](nb::handle_t<TensorHandle> self, bool wanted) {
            nb::cast<const TensorHandle&>(self).tensor.set_requires_grad(wanted);
            return nb::borrow(self);
          },
          "requires_grad"_a = true)
      .def("backward", &run_backward, "gradient"_a = nb::none(), "retain_graph"_a = false, "create_graph"_a = false)
      .def("zero_grad", [](const TensorHandle& self) { self.tensor.zero_grad(); });

  module.def("grad", &gradients, "outputs"_a, "inputs"_a, "grad_outputs"_a = nb::tuple(), nb::kw_only(),
             "retain_graph"_a = false, "create_graph"_a = false, "allow_unused"_a = false,
             "As torch.autograd.grad, for lists of tensors.");
  module.def("exchange_grad_mode", [](bool enabled) {
    const bool previous = is_grad_enabled();
    set_grad_enabled(enabled);
    return previous;
  });
}

}  // namespace modelrun::python
