#include <modelrun/libtorch/module.h>

#include <set>

using modelrun::Value;
using modelrun::libtorch::translated;

namespace torch::jit {
namespace {

using Role = modelrun::Class::Role;

bool is_module(const Value& value) {
  return value.is_object() && value.to_object().type->kind == modelrun::Class::Kind::Module;
}

const modelrun::Class& class_of(const modelrun::Module& module) { return *module.attr("").to_object().type; }

/// One attribute of a module or of one below it.
struct Slot {
  Module owner;
  std::string name;
  /// Dotted, from the module that was asked.
  std::string path;
  Role role;
  Value value;
};

/// Depth first, in the order of the attributes.
void collect_slots(const modelrun::Module& module, const std::string& prefix, bool recurse, std::vector<Slot>& slots) {
  for (const modelrun::Class::Attribute& attribute : class_of(module).attributes) {
    if (attribute.role == Role::Constant) continue;
    const std::string path = prefix + attribute.name;
    slots.push_back({Module(module), attribute.name, path, attribute.role, module.attr(attribute.name)});
    if (recurse && is_module(slots.back().value)) collect_slots(module.child(attribute.name), path + ".", true, slots);
  }
}

std::vector<Slot> slots_of(const Module& module, bool recurse) {
  std::vector<Slot> slots;
  translated([&] { collect_slots(module.native(), "", recurse, slots); });
  return slots;
}

named_parameter_list tensors_of(const Module& module, Role role, bool recurse) {
  std::vector<NameTensor> found;
  for (const Slot& slot : slots_of(module, recurse)) {
    if (slot.role == role && slot.value.is_tensor()) found.push_back({slot.path, at::Tensor(slot.value.to_tensor())});
  }
  return SlotList(std::move(found));
}

named_module_list modules_of(const Module& module, bool recurse) {
  std::vector<NameModule> found;
  if (recurse) found.push_back({"", module});
  for (const Slot& slot : slots_of(module, recurse)) {
    if (is_module(slot.value)) found.push_back({slot.path, slot.owner.attr(slot.name).toModule()});
  }
  return SlotList(std::move(found));
}

template <class T>
SlotList<T> without_names(const SlotList<Named<T>>& named) {
  std::vector<T> values;
  values.reserve(named.size());
  for (const Named<T>& each : named) values.push_back(each.value);
  return SlotList(std::move(values));
}

/// Puts `convert(tensor)` in the place of each tensor in the chosen slots, once for all the names of a tied one.
void replace_tensors(const Module& module, bool (*is_chosen)(const Slot&),
                     const std::function<modelrun::Tensor(const modelrun::Tensor&)>& convert) {
  std::set<const modelrun::RefCounted*> replaced;
  for (const Slot& slot : slots_of(module, true)) {
    if (!slot.value.is_tensor() || !is_chosen(slot) || !replaced.insert(slot.value.identity()).second) continue;
    translated([&] {
      const modelrun::Tensor& old = slot.value.to_tensor();
      const modelrun::Tensor converted = convert(old.detach());
      if (converted.storage() == old.storage()) return;
      slot.owner.native().set_attr(slot.name, converted.set_requires_grad(old.requires_grad()));
    });
  }
}

void for_each_container(const IValue& value, const std::function<void(modelrun::libtorch::ContainerState&)>& visit) {
  if (value.isList()) {
    for (const IValue& item : value.toListRef()) for_each_container(item, visit);
    visit(*value.list_state());
  } else if (value.isGenericDict()) {
    for (const auto& entry : value.toGenericDict()) for_each_container(entry.value(), visit);
    visit(*value.dict_state());
  } else if (value.isTuple()) {
    for (const IValue& item : value.toTupleRef().elements()) for_each_container(item, visit);
  }
}

/// modelrun hands out a copy of a list or dict, where libtorch hands out the attribute itself. So a change to the
/// copy is stored, and one that could not be stored rightly is an error.
void link_to_attribute(const IValue& copy, const modelrun::Module& owner, const std::string& name, const Value& read) {
  for_each_container(copy, [&](auto& container) {
    container.on_change = [name](const IValue& /*self*/) {
      AT_ERROR("cannot change a container inside the attribute '", name, "': change a copy(), and use setattr()");
    };
  });
  if (!copy.isList() && !copy.isGenericDict()) return;
  const auto store = [module = owner, name, last = read](const IValue& self) mutable {
    translated([&] {
      TORCH_CHECK(modelrun::libtorch::is_unchanged(last, module.attr(name)), "cannot change the attribute '", name,
                  "' through this container, since it has changed meanwhile: read it again with attr()");
      module.set_attr(name, self.native());
      last = module.attr(name);
    });
  };
  (copy.isList() ? copy.list_state()->on_change : copy.dict_state()->on_change) = store;
}

template <class Source>
Module load_from(Source& source, std::optional<at::Device> device, ExtraFilesMap& extra_files) {
  Module module(translated([&] { return modelrun::load(source); }));
  for (const auto& [name, contents] : module.native().metadata()) {
    if (extra_files.contains(name)) extra_files[name] = contents;
  }
  if (device) module.to(*device);
  return module;
}

}  // namespace

Method::Method(modelrun::Module owner, const std::string& name) : owner_(std::move(owner)) {
  TORCH_CHECK(std::ranges::count(owner_.method_names(), name) > 0, "Method '", name, "' is not defined.");
  function_ = &owner_.method(name);
}

IValue Method::operator()(const std::vector<IValue>& arguments, const Kwargs& kwargs) const {
  std::vector<Value> sent;
  sent.reserve(arguments.size());
  for (const IValue& argument : arguments) sent.push_back(argument.native());
  modelrun::Kwargs sent_by_name;
  for (const auto& [key, argument] : kwargs) sent_by_name.emplace_back(key, argument.native());
  Value result;
  try {
    result = owner_.run_method(name(), sent, sent_by_name);
  } catch (const modelrun::Error& error) {
    // Only a refusal of the arguments ends with the method's declaration.
    const std::string_view message = error.what();
    if (message.ends_with(function_->schema.str())) throw c10::Error(error.what());
    if (message.find("\n  in operator ") == std::string_view::npos) throw JITException(error.what());
    throw;
  }
  for (size_t index = 0; index < sent.size(); ++index) arguments[index].take_changes(sent[index]);
  for (const auto& [key, value] : sent_by_name) kwargs.at(key).take_changes(value);
  return IValue::from_native(result, function_->schema.returns.at(0).type);
}

Module Method::owner() const { return Module(owner_); }

modelrun::Module Module::native() const {
  TORCH_CHECK(native_, "the module is empty: assign it what torch::jit::load() returns");
  return *native_;
}

IValue Module::forward(const std::vector<IValue>& arguments, const Kwargs& kwargs) const {
  return get_method("forward")(arguments, kwargs);
}

std::optional<Method> Module::find_method(const std::string& name) const {
  if (!native_ || std::ranges::count(native_->method_names(), name) == 0) return std::nullopt;
  return get_method(name);
}

std::vector<Method> Module::get_methods() const {
  std::vector<Method> methods;
  if (!native_) return methods;
  for (const std::string& name : native_->method_names()) methods.push_back(get_method(name));
  return methods;
}

c10::TypePtr Module::type() const { return c10::Type(modelrun::Type::of_class(native().type_name())); }

bool Module::hasattr(const std::string& name) const { return native_ && class_of(*native_).find_attribute(name); }

IValue Module::attr(const std::string& name) const {
  const modelrun::Module module = native();
  const std::optional<size_t> index = class_of(module).find_attribute(name);
  if (!index) throw std::runtime_error(c10::str(module.type_name(), " does not have a field with name '", name, "'"));
  return translated([&] {
    const Value value = module.attr(name);
    if (is_module(value)) return IValue(Module(module.child(name)));
    IValue converted = IValue::from_native(value, class_of(module).attributes[*index].type);
    link_to_attribute(converted, module, name, value);
    return converted;
  });
}

void Module::setattr(const std::string& name, const IValue& value) {
  TORCH_CHECK(hasattr(name), "Module has no attribute '", name, "'");
  translated([&] { native().set_attr(name, value.native()); });
}

named_parameter_list Module::named_parameters(bool recurse) const {
  return tensors_of(*this, Role::Parameter, recurse);
}
named_buffer_list Module::named_buffers(bool recurse) const { return tensors_of(*this, Role::Buffer, recurse); }
named_module_list Module::named_children() const { return modules_of(*this, false); }
named_module_list Module::named_modules() const { return modules_of(*this, true); }
parameter_list Module::parameters(bool recurse) const { return without_names(named_parameters(recurse)); }
buffer_list Module::buffers(bool recurse) const { return without_names(named_buffers(recurse)); }
attribute_list Module::attributes(bool recurse) const { return without_names(named_attributes(recurse)); }
module_list Module::children() const { return without_names(named_children()); }
module_list Module::modules() const { return without_names(named_modules()); }

named_attribute_list Module::named_attributes(bool recurse) const {
  std::vector<NameValue> found;
  for (const Slot& slot : slots_of(*this, recurse)) found.push_back({slot.path, slot.owner.attr(slot.name)});
  return SlotList(std::move(found));
}

void Module::apply(const std::function<void(Module&)>& visit) {
  for (Module module : modules()) visit(module);
}

void Module::train(bool on) {
  if (native_) translated([&] { native_->train(on); });
}

void Module::to(at::ScalarType dtype, bool /*non_blocking*/) {
  if (!native_) return;
  const modelrun::DType wanted = translated([&] { return modelrun::dtype_from_code(static_cast<int64_t>(dtype)); });
  // An exported method has its dtypes written into it, which only modelrun's own conversion takes care of.
  const bool is_exported = std::ranges::any_of(
      native_->method_names(), [&](const std::string& name) { return !native_->method(name).input_rules.empty(); });
  if (is_exported) return translated([&] { native_->to(wanted); });
  replace_tensors(
      *this, [](const Slot& slot) { return slot.role != Role::Plain; },
      [&](const modelrun::Tensor& tensor) { return tensor.to(wanted); });
}

void Module::to(at::Device device, bool /*non_blocking*/) {
  if (native_ && native_->device() != device.native()) translated([&] { native_->to(device.native()); });
}

void Module::to(at::Device device, at::ScalarType dtype, bool /*non_blocking*/) {
  to(dtype);
  to(device);
}

Module Module::clone() const {
  if (!native_) return {};
  Module copy(translated([&] { return native_->clone(); }));
  replace_tensors(
      copy, [](const Slot& /*any*/) { return true; }, [](const modelrun::Tensor& tensor) { return tensor.clone(); });
  return copy;
}

void Module::save(const std::string& path, const ExtraFilesMap& extra_files) const {
  translated([&] { native().save(path, {extra_files.begin(), extra_files.end()}); });
}

void Module::save(std::ostream& stream, const ExtraFilesMap& extra_files) const {
  translated([&] { native().save(stream, {extra_files.begin(), extra_files.end()}); });
}

Module load(const std::string& path, std::optional<at::Device> device, ExtraFilesMap& extra_files,
            bool /*load_debug_files*/) {
  const std::filesystem::path source(path);
  return load_from(source, device, extra_files);
}

Module load(std::istream& stream, std::optional<at::Device> device, ExtraFilesMap& extra_files,
            bool /*load_debug_files*/) {
  // libtorch reads from the start, wherever the stream stands. One that cannot seek is read from where it is.
  stream.clear();
  stream.seekg(0);
  stream.clear();
  return load_from(stream, device, extra_files);
}

Module load(const std::string& path, std::optional<at::Device> device, bool /*load_debug_files*/) {
  ExtraFilesMap none;
  return load(path, device, none);
}

Module load(std::istream& stream, std::optional<at::Device> device, bool /*load_debug_files*/) {
  ExtraFilesMap none;
  return load(stream, device, none);
}

Module freeze(const Module& module, const std::optional<std::vector<std::string>>& /*preserved*/,
              bool /*optimize_numerics*/) {
  TORCH_CHECK(!module.hasattr("training") || !module.is_training(),
              "Freezing is currently only implemented for modules in eval mode. Please call .eval() before freezing");
  return Module(translated([&] { return module.native().clone(); }));
}

}  // namespace torch::jit
