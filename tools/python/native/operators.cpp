#include <modelrun/overloads.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <algorithm>

#include "values.h"

namespace modelrun::python {
namespace {

Value read_argument(nb::handle object, const Argument& argument) {
  Value value = to_value(object, argument.type);
  if (argument.list_size && value.is_scalar()) return Value::list(ValueList(*argument.list_size, value));
  return value;
}

ValueList bind_arguments(const Schema& schema, const nb::args& args, const nb::kwargs& kwargs) {
  const std::vector<Argument>& declared = schema.arguments;
  if (args.size() > declared.size() && !schema.variadic_arguments) {
    throw Error("Expected at most " + std::to_string(declared.size()) + " argument(s) for operator '" + schema.name +
                "', but received " + std::to_string(args.size()) + " argument(s). Declaration: " + schema.str());
  }
  for (const auto& [keyword, unused] : kwargs) {
    const auto found = std::ranges::find(declared, text_of(keyword), &Argument::name);
    if (found == declared.end() || static_cast<size_t>(found - declared.begin()) < args.size()) {
      throw Error("Unknown or repeated argument '" + std::string(text_of(keyword)) + "'. Declaration: " + schema.str());
    }
  }
  ValueList values;
  for (size_t index = 0; index < std::max(args.size(), declared.size()); ++index) {
    if (index >= declared.size()) {
      values.push_back(to_value(args[index]));
      continue;
    }
    const Argument& argument = declared[index];
    if (index < args.size()) {
      values.push_back(read_argument(args[index], argument));
    } else if (kwargs.contains(argument.name.c_str())) {
      values.push_back(read_argument(kwargs[argument.name.c_str()], argument));
    } else if (argument.default_value) {
      values.push_back(*argument.default_value);
    } else {
      throw Error(schema.name + "() is missing value for argument '" + argument.name +
                  "'. Declaration: " + schema.str());
    }
  }
  return values;
}

const Operator& find_for_arguments(std::string_view name, const nb::args& args, const nb::kwargs& kwargs) {
  if (const Operator* only = unambiguous_operator(name)) return *only;
  ValueList positional;
  for (const nb::handle object : args) positional.push_back(to_value(object));
  Kwargs keywords;
  for (const auto& [keyword, object] : kwargs) keywords.emplace_back(text_of(keyword), to_value(object));
  return choose_overload(name, positional, keywords);
}

nb::object call_operator(std::string_view full_name, const nb::args& args, const nb::kwargs& kwargs) {
  const Operator& op = find_for_arguments(full_name, args, kwargs);
  const ValueList arguments = bind_arguments(op.schema(), args, kwargs);
  return to_python(without_gil([&] { return op(arguments); }), Shared::Writable, true);
}

}  // namespace

void bind_operators(nb::module_& module) {
  module.def("call_op", &call_operator,
             "Calls an operator, such as 'aten::add.Tensor'. Without an overload, the arguments choose one.");
  module.def(
      "operators",
      [] {
        nb::dict schemas;
        for (const Operator* op : all_operators())
          schemas[to_text(op->schema().full_name())] = to_text(op->schema().str());
        return schemas;
      },
      "The schema of every registered operator, by full name.");
  module.def("has_operator", [](std::string_view full_name) { return find_operator(full_name) != nullptr; });
}

}  // namespace modelrun::python
