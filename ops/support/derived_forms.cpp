#include "ops/support/derived_forms.h"

#include <modelrun/containers.h>

#include "ops/support/tensor_options.h"

namespace modelrun {
namespace {

size_t end_of_name(std::string_view schema) { return schema.find_first_of(".("); }

std::string with_suffix(std::string_view schema, std::string_view suffix) {
  return std::string(schema).insert(end_of_name(schema), suffix);
}

/// Replaces the annotation of every `Tensor(...)`.
std::string with_annotation(std::string schema, std::string_view annotation) {
  constexpr std::string_view kType = "Tensor";
  for (size_t at = schema.find('('); (at = schema.find("Tensor(", at)) != std::string::npos;) {
    at += kType.size();
    schema.replace(at, schema.find(')', at) + 1 - at, annotation);
  }
  return schema;
}

void copy_results(Value& result) {
  if (result.is_tensor()) {
    result = contiguous_copy(result.to_tensor());
  } else {
    for (Value& item : result.to_list().items) copy_results(item);
  }
}

}  // namespace

const Operator& register_view(std::string_view schema, const Kernel& kernel, const ViewForms& forms) {
  const Operator& view = register_op(schema, kernel, any_device(forms.traits));
  if (forms.copy) {
    const auto copying = [&view](Call call) {
      view.kernel()(call);
      copy_results(call.result());
    };
    register_op(with_annotation(with_suffix(schema, "_copy"), ""), copying, any_device(forms.traits));
  }
  if (forms.in_place) {
    const auto rebinding = [&view](Call call) {
      const Tensor self = call[0].to_tensor();
      view.kernel()(call);
      rebind(self, call.result().to_tensor());
      call.result() = self;
    };
    register_op(with_annotation(with_suffix(schema, "_"), "(a!)"), rebinding, any_device(forms.traits));
  }
  return view;
}

Kernel on_a_copy(const Operator& in_place) {
  return [&in_place](Call call) {
    ValueList arguments(call.argument_count());
    const Tensor& self = call[0].to_tensor();
    arguments[0] = call.can_overwrite(0) && is_dense(self) ? self : self.clone();
    for (size_t index = 1; index < arguments.size(); ++index) arguments[index] = call[index];
    call.result() = in_place(arguments);
  };
}

void register_update(std::string_view in_place_schema, const Kernel& kernel, const OperatorOptions& options) {
  const Operator& in_place = register_op(in_place_schema, kernel, options);
  const std::string schema = std::string(in_place_schema).erase(end_of_name(in_place_schema) - 1, 1);
  register_op(with_annotation(schema, ""), on_a_copy(in_place),
              {.effects = options.effects, .any_device = true, .traits = options.traits});
}

}  // namespace modelrun
