#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <sstream>

#include "metadata.h"
#include "values.h"

namespace modelrun::python {
namespace {

using namespace nb::literals;

struct ModuleHandle {
  Module module;
  /// The dotted path from the top module, by which a pickled submodule finds itself again.
  std::string scope;

  ModuleHandle child(std::string_view path) const {
    return {without_gil([&] { return module.child(path); }), (scope.empty() ? "" : scope + ".") + std::string(path)};
  }
};

struct MethodHandle {
  Module module;
  /// Kept alive by `module`.
  const Function* function;
};

/// Lets Python's signal handlers run during a call, and ends the call if one of them raises.
class SignalWatch {
 public:
  /// Called without the GIL, which it takes rarely, as that may mean waiting for another thread.
  bool interrupted() {
    const auto now = std::chrono::steady_clock::now();
    if (!last_check_) last_check_ = now;
    if (error_ || now - *last_check_ < kInterval) return error_.has_value();
    last_check_ = now;
    const GilHeld gil;
    if (PyErr_CheckSignals() != 0) error_.emplace();
    return error_.has_value();
  }

  void rethrow_interruption() {
    if (error_) throw nb::python_error(std::move(*error_));
  }

 private:
  static constexpr std::chrono::milliseconds kInterval{50};

  std::optional<std::chrono::steady_clock::time_point> last_check_;
  std::optional<nb::python_error> error_;
};

Value read_argument(nb::handle object, const Schema& schema, size_t index, bool& wants_gradients) {
  if (index >= schema.arguments.size()) return to_value(object);
  const Argument& argument = schema.arguments[index];
  try {
    return to_value(object, argument.type, &wants_gradients);
  } catch (const Error& error) {
    throw Error(schema.name + "() cannot take argument '" + argument.name + "'. " + error.what());
  }
}

Value run(const Module& module, const Schema& schema, const nb::tuple& args, const nb::dict& kwargs,
          CallOptions options, bool& wants_gradients) {
  std::vector<Value> positional;
  positional.reserve(args.size());
  for (const nb::handle object : args)
    positional.push_back(read_argument(object, schema, positional.size() + 1, wants_gradients));
  Kwargs keywords;
  for (const auto& [keyword, object] : kwargs) {
    const auto declared = std::ranges::find(schema.arguments, text_of(keyword), &Argument::name);
    keywords.emplace_back(text_of(keyword),
                          read_argument(object, schema, declared - schema.arguments.begin(), wants_gradients));
  }
  SignalWatch signals;
  options.cancelled = [&signals] { return signals.interrupted(); };
  try {
    return without_gil([&] { return module.run_method(schema.name, positional, keywords, options); });
  } catch (const Error&) {
    signals.rethrow_interruption();
    throw;
  }
}

// The arguments are gone by the time the result is converted, so a result that views one is not taken for state.
nb::object call(const Module& module, const Function& function, const nb::tuple& args, const nb::dict& kwargs,
                CallOptions options = {}) {
  bool wants_gradients = false;
  const Value result = run(module, function.schema, args, kwargs, std::move(options), wants_gradients);
  return to_python(result, Shared::Copied, wants_gradients);
}

void report(nb::handle observer, const OperatorEvent& event) {
  const GilHeld gil;
  nb::list results;
  for (size_t index = 0; index < event.call.result_count(); ++index) {
    const Value result = event.call.result(index);
    results.append(to_python(result, Shared::Copied));
  }
  const ir::Location nowhere;
  const ir::Location& location = event.location != nullptr ? *event.location : nowhere;
  observer(to_text(event.op.schema().full_name()), results, to_text(location.scope), to_text(location.file),
           location.line);
}

nb::object run_method(const ModuleHandle& self, std::string_view name, const nb::sequence& args,
                      const std::optional<nb::dict>& kwargs, std::optional<double> timeout,
                      std::optional<size_t> memory_limit, const std::optional<nb::callable>& observer) {
  if (!nb::isinstance<nb::tuple>(args) && !nb::isinstance<nb::list>(args)) {
    throw nb::type_error("args must be a tuple or a list of the method's arguments");
  }
  CallOptions options{.memory_limit = memory_limit};
  if (timeout) options.timeout = std::chrono::duration<double>(*timeout);
  if (observer) options.observer = [&observer](const OperatorEvent& event) { report(*observer, event); };
  return call(self.module, self.module.method(name), nb::tuple(args), kwargs.value_or(nb::dict()), std::move(options));
}

nb::object get_attribute(const ModuleHandle& self, std::string_view name) {
  const std::vector<std::string>& methods = self.module.method_names();
  if (std::ranges::find(methods, name) != methods.end()) {
    return nb::cast(MethodHandle{self.module, &self.module.method(name)});
  }
  const std::optional<Value> value =
      without_gil([&] { return self.module.has_attr(name) ? std::optional(self.module.attr(name)) : std::nullopt; });
  if (!value) {
    const std::string message =
        "'" + self.module.type_name() + "' has no method or attribute '" + std::string(name) + "'";
    PyErr_SetObject(PyExc_AttributeError, to_text(message).ptr());
    throw nb::python_error();
  }
  if (value->is_object() && value->to_object().type->kind == Class::Kind::Module) return nb::cast(self.child(name));
  return to_python(*value, Shared::ReadOnly);
}

/// A copy that shares no tensor with the caller, who could otherwise change a weight behind the module's back.
Value own_copy(const Value& value, Device device) {
  if (value.is_tensor()) return value.to_tensor().to(device).clone();
  if (value.is_dict()) {
    Value dict = Value::dict();
    for (const auto& [key, item] : value.to_dict().entries()) dict.to_dict().set(key, own_copy(item, device));
    return dict;
  }
  if (!value.is_list() && !value.is_tuple()) return value;
  ValueList items;
  for (const Value& item : value.items()) items.push_back(own_copy(item, device));
  return value.is_list() ? Value::list(std::move(items)) : make_ref<Tuple>(std::move(items), value.to_tuple().type);
}

void set_attribute(ModuleHandle& self, std::string_view name, nb::handle object) {
  const Value value = to_value(object);
  without_gil([&] { self.module.set_attr(name, own_copy(value, self.module.device())); });
}

nb::handle move_to(nb::handle_t<ModuleHandle> self, nb::handle target) {
  Module& module = nb::cast<ModuleHandle&>(self).module;
  if (const std::optional<DType> dtype = to_dtype(target)) {
    without_gil([&] { module.to(*dtype); });
  } else {
    const Device device = to_value(target).to_device();
    without_gil([&] { module.to(device); });
  }
  return self;
}

nb::handle eval(nb::handle_t<ModuleHandle> self) {
  Module& module = nb::cast<ModuleHandle&>(self).module;
  without_gil([&] { module.eval(); });
  return self;
}

bool is_file_object(nb::handle object, const char* method) {
  return nb::hasattr(object, method) && !nb::hasattr(object, "__fspath__");
}

std::filesystem::path to_path(nb::handle object) {
  return nb::cast<std::filesystem::path>(checked(PyOS_FSPath(object.ptr())));
}

nb::bytes save_to_bytes(const Module& module, const Metadata& extra = {}) {
  std::ostringstream stream;
  without_gil([&] { module.save(stream, extra); });
  return nb::bytes(stream.view().data(), stream.view().size());
}

void save(const ModuleHandle& self, nb::handle destination, nb::handle metadata) {
  const Metadata extra = read_metadata(metadata);
  if (is_file_object(destination, "write")) {
    const nb::module_ io = nb::module_::import_("io");
    // In pieces, since one write() to an unbuffered file stops at 2 GB.
    nb::module_::import_("shutil").attr("copyfileobj")(io.attr("BytesIO")(save_to_bytes(self.module, extra)),
                                                       destination);
    return;
  }
  const std::filesystem::path path = to_path(destination);
  without_gil([&] { self.module.save(path, extra); });
}

using ListTensors = NamedTensors (Module::*)(bool) const;

auto tensor_lister(ListTensors list, bool with_names) {
  return [list, with_names](const ModuleHandle& self, bool recurse) {
    nb::list entries;
    for (const auto& [name, tensor] : without_gil([&] { return (self.module.*list)(recurse); })) {
      const nb::object array = to_python(tensor, Shared::ReadOnly);
      entries.append(with_names ? nb::make_tuple(to_text(name), array) : array);
    }
    return entries;
  };
}

auto child_lister(bool with_names) {
  return [with_names](const ModuleHandle& self) {
    nb::list entries;
    for (const auto& [name, unused] : without_gil([&] { return self.module.named_children(); })) {
      const nb::object child = nb::cast(self.child(name));
      entries.append(with_names ? nb::make_tuple(to_text(name), child) : child);
    }
    return entries;
  };
}

ModuleHandle clone(const ModuleHandle& self) {
  return {without_gil([&] { return self.module.clone(); }), self.scope};
}

std::optional<std::string_view> converted_dtype(const ModuleHandle& self) {
  const std::optional<DType> dtype = without_gil([&] { return self.module.dtype(); });
  return dtype ? std::optional(dtype_name(*dtype)) : std::nullopt;
}

std::string device_name(const ModuleHandle& self) {
  return without_gil([&] { return self.module.device(); }).str();
}

nb::tuple reduce(const ModuleHandle& self) {
  const LoadOptions& options = self.module.options();
  const std::optional<uint64_t> fingerprint = without_gil([&] { return self.module.file_fingerprint(); });
  const nb::object source = fingerprint ? nb::cast(self.module.path()) : save_to_bytes(self.module);
  return nb::make_tuple(
      nb::module_::import_("modelrun._pickling").attr("reload"),
      nb::make_tuple(source, fingerprint, options.threads, options.optimize, precision_name(options.precision),
                     device_name(self), fingerprint ? self.scope : ""));
}

nb::list list_names(nb::handle_t<ModuleHandle> self) {
  const Module& module = nb::cast<const ModuleHandle&>(self).module;
  nb::list names(checked(PyObject_Dir(self.type().ptr())));
  for (const std::string& name : module.method_names()) names.append(to_text(name));
  for (const std::string& name : without_gil([&] { return module.attribute_names(); })) names.append(to_text(name));
  return names;
}

ModuleHandle load_module(nb::handle source, std::optional<int> threads, bool optimize, std::string_view precision) {
  if (threads && *threads < 1) throw Error("threads must be at least 1, or None for every core");
  const LoadOptions options{
      .threads = threads.value_or(0), .optimize = optimize, .precision = parse_precision(precision)};
  const nb::object given = is_file_object(source, "read") ? source.attr("read")() : nb::borrow(source);
  if (PyObject_CheckBuffer(given.ptr()) != 0) {
    const Buffer contents(given);
    return {without_gil([&] { return load(contents.bytes(), options); })};
  }
  if (!given.is(source)) throw nb::type_error("the model's file must be opened in binary mode");
  const std::filesystem::path path = to_path(source);
  return {without_gil([&] { return load(path, options); })};
}

}  // namespace

void bind_module(nb::module_& module) {
  nb::class_<MethodHandle>(module, "Method", "A method, bound to its module.")
      .def("__call__", [](const MethodHandle& self, const nb::args& args,
                          const nb::kwargs& kwargs) { return call(self.module, *self.function, args, kwargs); })
      .def_prop_ro("schema", [](const MethodHandle& self) { return to_text(self.function->schema.str()); })
      .def_prop_ro("graph", [](const MethodHandle& self) { return to_text(ir::print(self.function->graph)); })
      .def_prop_ro("optimized_graph",
                   [](const MethodHandle& self) {
                     return to_text(without_gil(
                         [&] { return ir::print(self.module.optimized_graph(self.function->schema.name)); }));
                   })
      .def("__repr__",
           [](const MethodHandle& self) { return to_text("<modelrun.Method " + self.function->schema.str() + ">"); });

  nb::class_<ModuleHandle>(module, "Module", "A loaded module, or one of its submodules.", nb::is_weak_referenceable())
      .def("__call__",
           [](const ModuleHandle& self, const nb::args& args, const nb::kwargs& kwargs) {
             return call(self.module, self.module.method("forward"), args, kwargs);
           })
      .def("run_method", &run_method, "name"_a, "args"_a = nb::tuple(), "kwargs"_a = nb::none(), nb::kw_only(),
           "timeout"_a = nb::none(), "memory_limit"_a = nb::none(), "observer"_a = nb::none())
      .def("__getattr__", &get_attribute)
      .def("__setattr__", &set_attribute, "name"_a, "value"_a.none())
      .def("__dir__", &list_names)
      .def("to", &move_to, "target"_a)
      .def("eval", &eval)
      .def("reset_state", [](ModuleHandle& self) { without_gil([&] { self.module.reset_state(); }); })
      .def("save", &save, "destination"_a, "metadata"_a = nb::dict())
      .def("clone", &clone)
      .def("__deepcopy__", [](const ModuleHandle& self, nb::handle /*memo*/) { return clone(self); })
      .def("__copy__", [](const ModuleHandle& self) { return self; })
      .def("__reduce__", &reduce)
      .def("parameters", tensor_lister(&Module::named_parameters, false), "recurse"_a = true)
      .def("named_parameters", tensor_lister(&Module::named_parameters, true), "recurse"_a = true)
      .def("buffers", tensor_lister(&Module::named_buffers, false), "recurse"_a = true)
      .def("named_buffers", tensor_lister(&Module::named_buffers, true), "recurse"_a = true)
      .def("children", child_lister(false))
      .def("named_children", child_lister(true))
      .def("get_submodule", &ModuleHandle::child, "path"_a)
      .def("method_names", [](const ModuleHandle& self) { return self.module.method_names(); })
      .def_prop_ro("dtype", &converted_dtype)
      .def_prop_ro("device", &device_name)
      .def_prop_ro("metadata", [](const ModuleHandle& self) { return metadata_to_python(self.module.metadata()); })
      .def("__repr__",
           [](const ModuleHandle& self) { return to_text("<modelrun.Module " + self.module.type_name() + ">"); });

  module.def("load", &load_module, "path"_a, "threads"_a = nb::none(), "optimize"_a = true, nb::kw_only(),
             "precision"_a = "highest", "Loads a model from a path, from bytes or from a binary file object.");
  module.def("file_fingerprint",
             [](const ModuleHandle& self) { return without_gil([&] { return self.module.file_fingerprint(); }); });
  module.def("counters", [] {
    const Counters totals = counters();
    return std::map<std::string, uint64_t>{{"system_allocations", totals.system_allocations},
                                           {"kernels_created", totals.kernels_created},
                                           {"weights_packed", totals.weights_packed},
                                           {"methods_specialized", totals.methods_specialized},
                                           {"host_fallbacks", totals.host_fallbacks}};
  });
}

}  // namespace modelrun::python
