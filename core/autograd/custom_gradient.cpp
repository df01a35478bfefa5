#include "core/autograd/custom_gradient.h"

#include <modelrun/containers.h>

#include <algorithm>

#include "core/autograd/views.h"
#include "core/base/check.h"
#include "core/dispatch/dispatch.h"

namespace modelrun::autograd {
namespace {

bool holds_tensors(const Type& type) {
  return type.kind() == TypeKind::Tensor || std::ranges::any_of(type.elements(), holds_tensors);
}

/// Counts through the arguments and then the results.
size_t place_of(const Schema& forward, const std::string& name) {
  const auto argument = std::ranges::find(forward.arguments, name, &Argument::name);
  if (argument != forward.arguments.end()) return argument - forward.arguments.begin();
  for (size_t index = 0; index < forward.returns.size(); ++index) {
    const bool is_only = name == "result" && forward.returns.size() == 1;
    if (is_only || name == forward.returns[index].name || name == fmt::format("result{}", index))
      return forward.arguments.size() + index;
  }
  fail("the gradient saves '{}', which is neither an argument nor a result. Declaration: {}", name, forward.str());
}

Argument plain_argument(std::string name, const Type& type) {
  return {.name = std::move(name), .type = type, .spelling = type.str()};
}

}  // namespace

Schema backward_schema(const Schema& forward, const Gradient& gradient) {
  MODELRUN_CHECK(gradient.backward() && !forward.variadic_arguments && !forward.variadic_returns,
                 "the gradient of {} needs a function, and a schema without '...'", forward.name);
  Schema backward{.name = forward.name + "_backward"};
  for (const Argument& result : forward.returns) {
    if (holds_tensors(result.type))
      backward.arguments.push_back(plain_argument(fmt::format("grad{}", backward.arguments.size()), result.type));
  }
  for (const std::string& name : gradient.saved()) {
    const size_t place = place_of(forward, name);
    const size_t count = forward.arguments.size();
    backward.arguments.push_back(
        plain_argument(name, (place < count ? forward.arguments[place] : forward.returns[place - count]).type));
  }
  for (const Argument& argument : forward.arguments) {
    if (!holds_tensors(argument.type)) continue;
    const Type& required = argument.type.kind() == TypeKind::Optional ? argument.type.elements()[0] : argument.type;
    backward.returns.push_back(plain_argument("", Type::optional(required)));
  }
  return backward;
}

bool saves(const Schema& forward, const Gradient& gradient, size_t place) {
  return std::ranges::any_of(gradient.saved(),
                             [&](const std::string& name) { return place_of(forward, name) == place; });
}

void apply_custom_gradient(Backward& backward) {
  const Schema& forward = backward.op().schema();
  const Gradient& gradient = *backward.op().gradient();
  ValueList registers;
  for (size_t index = 0, next = 0; index < forward.returns.size(); ++index) {
    std::vector<Tensor> gradients(backward.saved_result(index).forms().size());
    for (Tensor& each : gradients) each = backward.grad(next++);
    if (holds_tensors(forward.returns[index].type))
      registers.push_back(backward.saved_result(index).with_tensors(gradients));
  }
  for (const std::string& name : gradient.saved()) {
    const size_t place = place_of(forward, name);
    registers.push_back(place < forward.arguments.size()
                            ? backward[place]
                            : backward.saved_result(place - forward.arguments.size()).get());
  }
  const size_t taken = registers.size();
  std::vector<Edge> sources;
  for (const Value& each : registers) {
    for_each_tensor(each, [&](const Tensor& tensor) {
      if (is_grad_enabled() && tensor.requires_grad()) sources.push_back(edge_of(tensor));
    });
  }
  // A backward that works on memory itself leaves no record, and its result must not pass for a constant.
  const auto guarded = [&](const Tensor& given) {
    if (sources.empty() || given.requires_grad()) return given;
    return refusing_gradient(given, sources,
                             fmt::format("{} has no second derivative: its backward is not made of operators that have "
                                         "gradients",
                                         forward.full_name()));
  };
  registers.resize(taken + std::ranges::count_if(forward.arguments, holds_tensors, &Argument::type));
  call_on(registers, taken, gradient.backward());

  for (size_t index = 0, next = taken; index < forward.arguments.size(); ++index) {
    if (!holds_tensors(forward.arguments[index].type)) continue;
    const Value& returned = registers[next++];
    const size_t count = backward.saved_argument(index).forms().size();
    MODELRUN_CHECK(!returned.is_list() || returned.items().size() == count,
                   "the backward returned {} gradient(s) for the {} tensor(s) of '{}'", returned.items().size(), count,
                   forward.arguments[index].name);
    for (size_t n = 0; n < count; ++n) {
      const Value& each = returned.is_list() ? returned.items()[n] : returned;
      backward.set(index, each.is_none() ? Tensor() : guarded(each.to_tensor()), n);
    }
  }
}

}  // namespace modelrun::autograd
