// What the converter needs to quantize a package without PyTorch. The arithmetic is in modelrun.converter.quantize.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <algorithm>

#include "layer_weights.h"
#include "values.h"

namespace modelrun::python {
namespace {

using namespace nb::literals;

nb::list describe_weights(const std::filesystem::path& path) {
  constexpr const char* kKinds[] = {"product", "embedding", "convolution", "transposed convolution"};
  const Package package = read_package(path);
  nb::list described;
  for (const LayerWeight& weight : find_layer_weights(package)) {
    nb::list kinds;
    for (const LayerWeight::Kind kind : weight.kinds) kinds.append(kKinds[static_cast<size_t>(kind)]);
    const Tensor tensor = weight.is_transposed ? weight.tensor.transpose(0, 1) : weight.tensor;
    described.append(nb::make_tuple(to_text(weight.name), kinds, to_python(tensor, Shared::ReadOnly)));
  }
  return described;
}

/// `forms` has the format, the values and the scales by each weight's index.
Package with_forms(const std::filesystem::path& path, const nb::dict& forms) {
  std::map<size_t, StoredForm> given;
  const auto tensor_of = [](nb::handle array) { return array.is_none() ? Tensor() : to_value(array).to_tensor(); };
  for (const auto& [index, form] : forms) {
    given[nb::cast<size_t>(index)] = {nb::cast<std::string>(form[0]), tensor_of(form[1]), tensor_of(form[2])};
  }
  Package package = read_package(path);
  store_weights(package, given);
  return package;
}

void add_floats(const Value& value, nb::list& floats) {
  if (value.is_tensor() && is_floating(value.to_tensor().dtype())) {
    floats.append(to_python(value.to_tensor().detach().to(DType::Float32), Shared::Copied));
  } else if (value.is_list() || value.is_tuple()) {
    for (const Value& item : value.items()) add_floats(item, floats);
  } else if (value.is_dict()) {
    for (const auto& [key, item] : value.to_dict().entries()) add_floats(item, floats);
  }
}

/// A package with some weights in other forms, loaded to be measured.
class Trial {
 public:
  Trial(const std::filesystem::path& path, const nb::dict& forms, std::optional<nb::callable> observer)
      : observer_(std::move(observer)), module_(load(noted(with_forms(path, forms)), {.optimize = !observer_})) {}

  /// The floats among the results.
  nb::list run(std::string_view method, const nb::tuple& args, const nb::dict& kwargs) const {
    const std::vector<Argument>& declared = module_.method(method).schema.arguments;
    const auto read = [&](nb::handle object, size_t index) {
      return to_value(object, index < declared.size() ? declared[index].type : Type());
    };
    std::vector<Value> positional;
    for (const nb::handle object : args) positional.push_back(read(object, positional.size() + 1));
    Kwargs keywords;
    for (const auto& [name, object] : kwargs) {
      const auto found = std::ranges::find(declared, text_of(name), &Argument::name);
      keywords.emplace_back(text_of(name), read(object, found - declared.begin()));
    }
    CallOptions options;
    if (observer_) options.observer = [this](const OperatorEvent& event) { report(event); };
    nb::list floats;
    add_floats(without_gil([&] { return module_.run_method(method, positional, keywords, options); }), floats);
    return floats;
  }

 private:
  Package noted(Package package) {
    if (!observer_) return package;
    for (const LayerWeight& weight : find_layer_weights(package))
      indices_.emplace(weight.tensor.raw_data(), indices_.size());
    return package;
  }

  /// Gives the observer a weight's index, and what it was multiplied by.
  void report(const OperatorEvent& event) const {
    for (size_t index = 1; index < event.call.argument_count(); ++index) {
      const Value& operand = event.call[index];
      if (!operand.is_tensor() || !layer_of(event.op.schema().name, index)) continue;
      const auto found = indices_.find(operand.to_tensor().raw_data());
      if (found == indices_.end()) continue;
      const GilHeld gil;
      (*observer_)(found->second,
                   to_python(event.call[index - 1].to_tensor().detach().to(DType::Float32), Shared::ReadOnly));
    }
  }

  std::optional<nb::callable> observer_;
  std::map<const void*, size_t> indices_;
  Module module_;
};

}  // namespace

void bind_quantization(nb::module_& module) {
  module.def("layer_weights", &describe_weights);
  module.def("with_stored_weights", &with_forms);
  nb::class_<Trial>(module, "Trial")
      .def(nb::init<const std::filesystem::path&, const nb::dict&, std::optional<nb::callable>>(), "path"_a, "forms"_a,
           "observer"_a = nb::none())
      .def("run", &Trial::run);
}

}  // namespace modelrun::python
