#include <fmt/ranges.h>
#include <modelrun/module.h>

#include "core/base/check.h"
#include "runtime/module/arguments.h"
#include "runtime/module/instance.h"
#include "runtime/vm/failure.h"

namespace modelrun {
namespace {

const Routine& routine_of(const Instance& instance, const Object& object, std::string_view name) {
  const Class& type = *object.type;
  const Routine* routine = instance.program().find_method(type, name);
  MODELRUN_CHECK(routine != nullptr, "the module has no method '{}'; {}", name,
                 type.methods.empty() ? "it has none, because only its parents' were exported"
                                      : fmt::format("its methods are: {}", fmt::join(type.methods, ", ")));
  return *routine;
}

struct Slot {
  Object* owner;
  size_t index;

  Value& value() const { return owner->slots[index]; }
};

/// The module must be locked.
std::optional<Slot> find_slot(const Program& program, Object& object, std::string_view path) {
  for (Object* owner = &object;;) {
    if (const std::optional<size_t> index = program.find_slot(*owner->type, path)) return Slot{owner, *index};
    const size_t dot = path.find('.');
    const std::optional<size_t> index = program.find_slot(*owner->type, path.substr(0, dot));
    if (!index || !owner->slots[*index].is_object()) return std::nullopt;
    owner = &owner->slots[*index].to_object();
    path.remove_prefix(dot + 1);
  }
}

Slot require_slot(const Program& program, Object& object, std::string_view path) {
  const std::optional<Slot> slot = find_slot(program, object, path);
  MODELRUN_CHECK(slot, "the module has no attribute '{}'", path);
  return *slot;
}

NamedTensors collect_tensors(Instance& instance, Object& object, Class::Role role, bool recurse) {
  NamedTensors found;
  instance.read([&] {
    std::set<const RefCounted*> seen;
    for (const NamedModule& module : named_modules(instance.program(), object)) {
      for (size_t slot = 0; slot < module.object->slots.size(); ++slot) {
        const Class::Attribute& attribute = module.object->type->attributes[slot];
        const Value& value = module.object->slots[slot];
        if (attribute.role != role || !value.is_tensor() || !seen.insert(value.identity()).second) continue;
        instance.detach_from_file(value);
        found.emplace_back(join_path(module.path, attribute.name), value.to_tensor());
      }
      if (!recurse) break;
    }
  });
  return found;
}

template <class T>
std::vector<T> without_names(const std::vector<std::pair<std::string, T>>& named) {
  std::vector<T> values;
  values.reserve(named.size());
  for (const auto& [name, value] : named) values.push_back(value);
  return values;
}

template <class Destination>
void save_to(Destination& destination, Instance& instance, Object& object, const Metadata& extra) {
  instance.as_package(object, [&](Package& package) {
    for (const auto& [key, value] : extra) package.metadata[key] = value;
    write_package(package, destination);
  });
}

}  // namespace

Module::Module(std::shared_ptr<Instance> instance, Ref<Object> object)
    : instance_(std::move(instance)), object_(std::move(object)) {}

Value Module::forward(const std::vector<Value>& args, const Kwargs& kwargs, const CallOptions& options) const {
  return run_method("forward", args, kwargs, options);
}

Value Module::run_method(std::string_view name, const std::vector<Value>& args, const Kwargs& kwargs,
                         const CallOptions& options) const {
  return translate_exceptions(
      [&] { return instance_->call(*object_, routine_of(*instance_, *object_, name), args, kwargs, options); });
}

const std::string& Module::type_name() const { return object_->type->name; }

const std::vector<std::string>& Module::method_names() const { return object_->type->methods; }

const Function& Module::method(std::string_view name) const {
  return routine_of(*instance_, *object_, name).function();
}

ir::Graph Module::optimized_graph(std::string_view method_name) const {
  return translate_exceptions(
      [&] { return instance_->optimized_graph(*object_, routine_of(*instance_, *object_, method_name)); });
}

std::vector<Tensor> Module::parameters(bool recurse) const { return without_names(named_parameters(recurse)); }

NamedTensors Module::named_parameters(bool recurse) const {
  return collect_tensors(*instance_, *object_, Class::Role::Parameter, recurse);
}

std::vector<Tensor> Module::buffers(bool recurse) const { return without_names(named_buffers(recurse)); }

NamedTensors Module::named_buffers(bool recurse) const {
  return collect_tensors(*instance_, *object_, Class::Role::Buffer, recurse);
}

std::vector<Module> Module::children() const { return without_names(named_children()); }

std::vector<std::pair<std::string, Module>> Module::named_children() const {
  std::vector<std::pair<std::string, Module>> found;
  instance_->read([&] {
    for (size_t slot = 0; slot < object_->slots.size(); ++slot) {
      if (!is_module(object_->slots[slot])) continue;
      found.emplace_back(object_->type->attributes[slot].name,
                         Module(instance_, Ref<Object>::share(object_->slots[slot].to_object())));
    }
  });
  return found;
}

Module Module::child(std::string_view path) const {
  const Value value = attr(path);
  MODELRUN_CHECK(is_module(value), "the attribute '{}' is not a submodule", path);
  return {instance_, Ref<Object>::share(value.to_object())};
}

bool Module::has_attr(std::string_view path) const {
  bool found = false;
  instance_->read([&] { found = find_slot(instance_->program(), *object_, path).has_value(); });
  return found;
}

Value Module::attr(std::string_view path) const {
  // As in PyTorch's get_submodule(), the empty path leads to the module itself.
  if (path.empty()) return object_;
  Value value;
  // A list may be frozen into code, or in use by another thread, so the caller gets one of its own.
  instance_->read([&] {
    value = copy_containers(require_slot(instance_->program(), *object_, path).value());
    instance_->detach_from_file(value);
  });
  return value;
}

void Module::set_attr(std::string_view path, Value value) {
  const auto choose = [&] {
    const Slot slot = require_slot(instance_->program(), *object_, path);
    MODELRUN_CHECK(!is_module(slot.value()) && !is_module(value), "cannot set '{}': submodules cannot be replaced",
                   path);
    MODELRUN_CHECK(slot.owner->type->attributes[slot.index].role != Class::Role::Constant,
                   "cannot set '{}': it is a constant, and the methods were compiled with its value", path);
    const Type& type = slot.owner->type->attributes[slot.index].type;
    const std::optional<Value> converted = convert_argument(value, type);
    MODELRUN_CHECK(converted, "Expected a value of type '{}' for attribute '{}' but instead found type '{}'",
                   type.python_str(), path, Type::of(value).python_str());
    return std::pair(&slot.value(), copy_containers(*converted));
  };
  translate_exceptions([&] { instance_->assign(choose); });
}

std::vector<std::string> Module::attribute_names() const {
  std::vector<std::string> names;
  names.reserve(object_->slots.size());
  for (const Class::Attribute& attribute : object_->type->attributes) names.push_back(attribute.name);
  return names;
}

Module& Module::train(bool training) {
  instance_->modify([&] {
    for (const NamedModule& module : named_modules(instance_->program(), *object_)) {
      const std::optional<Slot> slot = find_slot(instance_->program(), *module.object, "training");
      if (slot && slot->value().is_bool()) slot->value() = training;
    }
  });
  return *this;
}

void Module::reset_state() {
  MODELRUN_CHECK(object_.get() == &instance_->root(), "reset_state() applies to the top module, not to a submodule");
  translate_exceptions([&] { instance_->reset_state(); });
}

Module& Module::to(DType dtype) {
  MODELRUN_CHECK(object_.get() == &instance_->root(), "to() applies to the top module, not to a submodule");
  translate_exceptions([&] { instance_->convert(dtype); });
  return *this;
}

Module& Module::to(Device device) {
  MODELRUN_CHECK(object_.get() == &instance_->root(), "to() applies to the top module, not to a submodule");
  translate_exceptions([&] { instance_->move_to(device); });
  return *this;
}

std::optional<DType> Module::dtype() const { return instance_->converted_dtype(); }

Device Module::device() const { return instance_->device(); }

Module Module::clone() const {
  auto [instance, object] = translate_exceptions([&] { return instance_->clone(*object_); });
  return {std::move(instance), std::move(object)};
}

void Module::save(const std::filesystem::path& path, const Metadata& extra) const {
  save_to(path, *instance_, *object_, extra);
}

void Module::save(std::ostream& stream, const Metadata& extra) const { save_to(stream, *instance_, *object_, extra); }

const Metadata& Module::metadata() const { return instance_->program().package().metadata; }

std::filesystem::path Module::path() const {
  const PackageFile* file = instance_->program().file();
  return file != nullptr ? file->path() : std::filesystem::path();
}

std::optional<uint64_t> Module::file_fingerprint() const {
  return translate_exceptions([&] { return instance_->file_fingerprint(); });
}

const LoadOptions& Module::options() const { return instance_->options(); }

}  // namespace modelrun
