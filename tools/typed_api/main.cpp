// generator FOLDER LIBTORCH_FOLDER: writes functions.inc and methods.inc into each, from the registered schemas.

#include <fmt/ranges.h>
#include <modelrun/error.h>

#include <filesystem>
#include <fstream>
#include <map>

#include "signature.h"

namespace modelrun::typed_api {
namespace {

constexpr std::string_view kNotice = "// Written by tools/typed_api from the operators' schemas. Do not edit.\n";

/// Each is a template, so that a program compiles only those that it calls, and its own function of the same
/// signature is preferred.
std::string definition(const Signature& signature, std::string_view name, bool is_method) {
  std::vector<std::string> parameters;
  parameters.reserve(signature.parameters.size());
  for (const Parameter& each : signature.parameters) {
    parameters.push_back(
        fmt::format("{} {}{}{}", each.type, each.name, each.default_value.empty() ? "" : " = ", each.default_value));
  }
  std::string call =
      fmt::format("detail::call_typed<{}, Lazy>(op_{}{})", signature.returned.empty() ? signature.result : "void",
                  signature.arguments.empty() ? "" : ", ", fmt::join(signature.arguments, ", "));
  if (!signature.factory_options.empty()) call = fmt::format("detail::finish({}, {})", call, signature.factory_options);
  std::string body = fmt::format("return {};", call);
  if (!signature.returned.empty()) {
    body = fmt::format("{}; return {};", call,
                       signature.result == "Tensor&" ? fmt::format("const_cast<Tensor&>({})", signature.returned)
                                                     : signature.returned);
  }
  return fmt::format(
      "\n/// {}\ntemplate <class Lazy = void>\n{} {}({}){} {{\n"
      "  static constinit detail::LazyOperator op_(\"{}\");\n  {}\n}}\n",
      signature.schema->str(), signature.result, name, fmt::join(parameters, ", "), is_method ? " const" : "",
      signature.schema->full_name(), body);
}

std::string definitions(Dialect dialect, bool as_methods) {
  std::string text(kNotice);
  // libtorch also has at::fft_rfft as torch::fft::rfft.
  std::map<std::string, std::string> modules;
  for (const Signature& signature : signatures(dialect, as_methods)) {
    text += definition(signature, signature.name, as_methods);
    const std::string module = signature.name.substr(0, signature.name.find('_'));
    if (dialect == Dialect::Libtorch && (module == "fft" || module == "special"))
      modules[module] += definition(signature, signature.name.substr(module.size() + 1), false);
  }
  for (const auto& [name, functions] : modules) text += fmt::format("\nnamespace {} {{\n{}\n}}\n", name, functions);
  return text;
}

/// Leaves an unchanged file alone, so that what includes it is not compiled again.
void update_file(const std::filesystem::path& path, const std::string& text) {
  std::ifstream old(path);
  if (std::string(std::istreambuf_iterator<char>(old), {}) == text) return;
  std::filesystem::create_directories(path.parent_path());
  std::ofstream file(path);
  if (!(file << text).flush()) throw Error(fmt::format("cannot write '{}'", path.string()));
}

void write_dialect(Dialect dialect, const std::filesystem::path& folder) {
  update_file(folder / "functions.inc", definitions(dialect, false));
  update_file(folder / "methods.inc", definitions(dialect, true));
}

}  // namespace
}  // namespace modelrun::typed_api

int main(int argc, char** argv) {
  using namespace modelrun::typed_api;
  try {
    if (argc != 3) throw modelrun::Error("usage: generator FOLDER LIBTORCH_FOLDER");
    write_dialect(Dialect::Modelrun, argv[1]);
    write_dialect(Dialect::Libtorch, argv[2]);
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
  }
}
