#include <modelrun/gradient_coverage.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "metadata.h"
#include "values.h"

namespace modelrun::python {
namespace {

using namespace nb::literals;

/// The enumerator whose position in `names` is that of `name`.
template <class Enum>
Enum enumerator(nb::handle name, std::initializer_list<std::string_view> names) {
  const auto* found = std::ranges::find(names, text_of(name));
  if (found == names.end()) throw Error("Unknown kind '" + std::string(text_of(name)) + "'");
  return static_cast<Enum>(found - names.begin());
}

void add_class(Package& package, std::string name, nb::handle kind, const nb::iterable& attributes,
               std::vector<std::string> methods) {
  Class added{.name = std::move(name),
              .kind = enumerator<Class::Kind>(kind, {"module", "script", "enum"}),
              .methods = std::move(methods)};
  for (const nb::handle attribute : attributes) {
    added.attributes.push_back({.name = nb::cast<std::string>(attribute[0]),
                                .type = Type::parse(nb::cast<std::string>(attribute[1])),
                                .role = enumerator<Class::Role>(attribute[2], {"plain", "parameter", "buffer"})});
  }
  package.classes.push_back(std::make_shared<const Class>(std::move(added)));
}

ObjectHandle make_object(const Package& package, std::string_view class_name) {
  // The class that is wanted is nearly always the newest.
  const auto found = std::find_if(package.classes.rbegin(), package.classes.rend(),
                                  [&](const auto& known) { return known->name == class_name; });
  if (found == package.classes.rend()) throw Error("The package has no class '" + std::string(class_name) + "'");
  return {make_ref<Object>(*found)};
}

void set_object_attribute(const ObjectHandle& handle, std::string_view name, nb::handle value) {
  Object& object = handle.value.to_object();
  Value& slot = object.attribute(name);
  slot = to_value(value, object.type->attributes[&slot - object.slots.data()].type);
}

InputRule read_rule(nb::handle source) {
  InputRule rule{.kind = enumerator<InputRule::Kind>(source.attr("kind"), {"tensor", "integer", "constant", "length"}),
                 .argument = nb::cast<uint32_t>(source.attr("argument")),
                 .dtype = parse_dtype(nb::cast<std::string>(source.attr("dtype"))),
                 .constant = to_value(source.attr("constant"))};
  for (const nb::handle step : source.attr("path")) rule.path.push_back(to_value(step));
  for (const nb::handle size : source.attr("sizes")) {
    rule.sizes.push_back(
        {nb::cast<std::optional<uint32_t>>(size[0]), nb::cast<int64_t>(size[1]), nb::cast<int64_t>(size[2])});
  }
  return rule;
}

void add_function(Package& package, const std::string& name, std::string_view schema, std::string_view graph,
                  const nb::iterable& symbols, const nb::iterable& rules) {
  auto function = std::make_shared<Function>(Function{.schema = Schema::parse(schema), .graph = ir::parse(graph)});
  for (const nb::handle symbol : symbols) {
    function->symbols.push_back(
        {nb::cast<std::string>(symbol[0]), nb::cast<int64_t>(symbol[1]), nb::cast<int64_t>(symbol[2])});
  }
  for (const nb::handle rule : rules) function->input_rules.push_back(read_rule(rule));
  package.functions[name] = std::move(function);
}

/// From a path, or from a file's contents.
Package read_source(nb::handle source) {
  if (PyObject_CheckBuffer(source.ptr()) != 0) return read_package(Buffer(source).bytes());
  return read_package(nb::cast<std::filesystem::path>(source));
}

nb::list to_entries(const std::vector<MissingOperator>& operators) {
  nb::list entries;
  for (const MissingOperator& missing : operators) {
    const ir::Location location = missing.location ? *missing.location : ir::Location();
    entries.append(nb::make_tuple(missing.name, missing.reason, location.file, location.line, location.scope));
  }
  return entries;
}

}  // namespace

void bind_builder(nb::module_& module) {
  nb::class_<Package>(module, "Package", "A package under construction. See modelrun.converter.builder.")
      .def(nb::init<>())
      .def_static("read", &read_source)
      .def("add_class", &add_class)
      .def("make_object", &make_object)
      .def_static("set_attribute", &set_object_attribute, "object"_a, "name"_a, "value"_a.none())
      .def_static(
          "hold",
          [](nb::handle value, std::string_view type) { return ObjectHandle{to_value(value, Type::parse(type))}; },
          "value"_a.none(), "type"_a)
      .def("add_function", &add_function)
      .def(
          "add_constant",
          [](Package& self, nb::handle value) {
            self.constants.push_back(to_value(value));
            return self.constants.size() - 1;
          },
          "value"_a.none())
      .def("add_operator_schema",
           [](Package& self, std::string_view schema) { self.operator_schemas.push_back(Schema::parse(schema)); })
      .def("set_root",
           [](Package& self, const ObjectHandle& root) { self.root = Ref<Object>::share(root.value.to_object()); })
      .def_prop_rw(
          "metadata", [](const Package& self) { return metadata_to_python(self.metadata); },
          [](Package& self, nb::handle metadata) { self.metadata = read_metadata(metadata); })
      .def("verify", &verify_package)
      .def("missing_operators", [](const Package& self) { return to_entries(find_missing_operators(self)); })
      .def("missing_gradients", [](const Package& self) { return to_entries(find_missing_gradients(self)); })
      .def(
          "write", [](const Package& self, const std::filesystem::path& path) { write_package(self, path); },
          nb::call_guard<GilReleased>());
}

}  // namespace modelrun::python
