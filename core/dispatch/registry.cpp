#include "core/dispatch/registry.h"

#include <deque>
#include <unordered_map>

#include "core/autograd/custom_gradient.h"
#include "core/base/check.h"
#include "core/base/fork.h"
#include "core/dispatch/builtin.h"

namespace modelrun {
namespace {

constinit const BuiltinFamily* first_family = nullptr;
constinit thread_local bool registering_builtins = false;

constinit thread_local std::string* held_error = nullptr;

struct Registry {
  const Operator* find(std::string_view name, std::string_view overload) const {
    const auto found = overloads.find(name);
    if (found == overloads.end()) return nullptr;
    for (const Operator* candidate : found->second) {
      if (candidate->schema().overload == overload) return candidate;
    }
    return nullptr;
  }

  ForkSafeMutex mutex;
  std::deque<Operator> operators;
  /// Each key is the name of its first overload.
  std::unordered_map<std::string_view, std::vector<const Operator*>> overloads;
};

Registry& registry() {
  // Never destroyed: modules in static variables, and other threads, may outlive any destructor of ours.
  static auto* const instance = new Registry;
  if (registering_builtins) return *instance;
  [[maybe_unused]] static const bool has_builtins = [] {
    registering_builtins = true;
    for (const BuiltinFamily* family = first_family; family != nullptr; family = family->next) {
      family->register_operators();
    }
    registering_builtins = false;
    return true;
  }();
  return *instance;
}

/// Whether a C++ parameter can hold every value that the schema allows, or the other way round for a result.
bool holds(const Type& holder, const Type& held) {
  if (holder.kind() == TypeKind::Any || holder.kind() == TypeKind::Variable) return true;
  if (holder.kind() == TypeKind::Optional) {
    return holds(holder.elements()[0], held.kind() == TypeKind::Optional ? held.elements()[0] : held);
  }
  if (holder.kind() == TypeKind::List && held.kind() == TypeKind::List)
    return holds(holder.elements()[0], held.elements()[0]);
  return held.is_subtype_of(holder) || (holder.kind() == TypeKind::Float && held.kind() == TypeKind::Number);
}

bool is_boxed(const Type& type) {
  return type.kind() == TypeKind::Any || std::ranges::any_of(type.elements(), is_boxed);
}

std::vector<Type> types_in(const detail::TypeOf* list) {
  std::vector<Type> types;
  for (; *list != nullptr; ++list) types.push_back((*list)());
  return types;
}

void check_signature(const Schema& schema, const Kernel& kernel) {
  if (kernel.signature() == nullptr) return;
  const auto mismatch = [&](const std::string& cause) {
    fail("the C++ function does not match its schema: {}. Declaration: {}", cause, schema.str());
  };
  const std::vector<Type> parameters = types_in(kernel.signature()->arguments);
  const std::vector<Type> results = types_in(kernel.signature()->results);
  if (schema.variadic_arguments || schema.variadic_returns)
    mismatch("a schema with '...' needs a function that takes a Call");
  if (parameters.size() != schema.arguments.size()) {
    mismatch(fmt::format("it takes {} argument(s), not {}", parameters.size(), schema.arguments.size()));
  }
  if (results.size() != schema.returns.size()) {
    mismatch(fmt::format("it returns {} value(s), not {}", results.size(), schema.returns.size()));
  }
  for (size_t index = 0; index < parameters.size(); ++index) {
    const Argument& declared = schema.arguments[index];
    if (holds(parameters[index], declared.type)) continue;
    mismatch(fmt::format("argument {} ('{}') is {} in the schema, but {} in C++", index + 1, declared.name,
                         declared.type.str(), parameters[index].str()));
  }
  for (size_t index = 0; index < results.size(); ++index) {
    const Type& declared = schema.returns[index].type;
    if (is_boxed(results[index]) || holds(declared, results[index])) continue;
    mismatch(
        fmt::format("result {} is {} in the schema, but {} in C++", index + 1, declared.str(), results[index].str()));
  }
}

}  // namespace

BuiltinFamily::BuiltinFamily(void (*function)()) noexcept
    : register_operators(function), next(std::exchange(first_family, this)) {}

Operator::Operator(Schema schema, const Kernel& kernel, const OperatorOptions& options, bool built_in)
    : schema_(std::move(schema)),
      kernels_{kernel, options.cuda.get() != nullptr ? *options.cuda.get() : Kernel()},
      gradient_(options.gradient.get() != nullptr ? std::make_shared<const Gradient>(*options.gradient.get())
                                                  : nullptr),
      built_in_(built_in),
      pure_(options.effects == Effects::Pure || (options.effects == Effects::Default && built_in)),
      may_alias_(options.may_alias || !built_in),
      reads_site_(options.reads_site),
      any_device_(options.any_device),
      traits_(options.traits) {
  MODELRUN_CHECK(schema_.name.find("::") != std::string::npos,
                 "an operator's name needs a namespace, as in 'custom::{}'", schema_.name);
  MODELRUN_CHECK(schema_.arguments.size() < 64, "{} has more than 63 arguments", schema_.name);
  MODELRUN_CHECK(kernel, "{} was registered without a function", schema_.name);
  for (const Kernel& each : kernels_) check_signature(schema_, each);
  if (gradient_ && !gradient_->is_composite())
    check_signature(autograd::backward_schema(schema_, *gradient_), gradient_->backward());
  for (size_t index = 0; index < schema_.arguments.size(); ++index) {
    if (schema_.arguments[index].is_written()) written_arguments_ |= uint64_t{1} << index;
  }
}

namespace {

const Operator& add_operator(Operator added) {
  Registry& state = registry();
  const std::scoped_lock lock(state.mutex);
  if (const Operator* existing = state.find(added.schema().name, added.schema().overload))
    fail("the operator {} is already registered, as {}", added.schema().full_name(), existing->schema().str());
  const Operator& kept = state.operators.emplace_back(std::move(added));
  state.overloads[kept.schema().name].push_back(&kept);
  return kept;
}

}  // namespace

const Operator& register_op(std::string_view schema, const Kernel& kernel, const OperatorOptions& options) {
  try {
    return add_operator(Operator(Schema::parse(schema), kernel, options, registering_builtins));
  } catch (const Error& error) {
    if (held_error == nullptr) throw;
    if (held_error->empty()) *held_error = error.what();
    return get_operator("modelrun::device");
  }
}

std::string hold_registration_errors(FunctionRef<void()> work) {
  std::string first_error;
  std::string* outer = std::exchange(held_error, &first_error);
  work();
  held_error = outer;
  return first_error;
}

std::vector<const Operator*> find_overloads(std::string_view name) {
  Registry& state = registry();
  const std::scoped_lock lock(state.mutex);
  const auto found = state.overloads.find(name);
  return found == state.overloads.end() ? std::vector<const Operator*>() : found->second;
}

const Operator* find_operator(std::string_view full_name) {
  const size_t dot = full_name.find('.');
  std::string_view overload = dot == std::string_view::npos ? "" : full_name.substr(dot + 1);
  if (overload == "default") overload = "";
  Registry& state = registry();
  const std::scoped_lock lock(state.mutex);
  return state.find(full_name.substr(0, dot), overload);
}

const Operator& get_operator(std::string_view full_name) {
  const Operator* found = find_operator(full_name);
  MODELRUN_CHECK(found != nullptr, "there is no operator {}", full_name);
  return *found;
}

std::vector<const Operator*> all_operators() {
  Registry& state = registry();
  const std::scoped_lock lock(state.mutex);
  std::vector<const Operator*> all;
  all.reserve(state.operators.size());
  for (const Operator& each : state.operators) all.push_back(&each);
  std::ranges::sort(all, {},
                    [](const Operator* each) { return std::tie(each->schema().name, each->schema().overload); });
  return all;
}

}  // namespace modelrun
