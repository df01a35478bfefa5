#pragma once

#include <modelrun/operator.h>

/// Turns schemas into C++ signatures.
namespace modelrun::typed_api {

/// Whose types and conventions a signature follows.
enum class Dialect : uint8_t { Modelrun, Libtorch };

struct Parameter {
  std::string type;
  std::string name;
  /// Empty if there is none.
  std::string default_value;
};

struct Signature {
  const Schema* schema = nullptr;
  /// Without the namespace.
  std::string name;
  std::string result;
  std::vector<Parameter> parameters;
  /// An expression for each of the operator's arguments.
  std::vector<std::string> arguments;
  /// The tensor that an in-place operator returns. Otherwise empty.
  std::string returned;
  /// The parameter that says whether a factory's result requires a gradient. Otherwise empty.
  std::string factory_options;
};

/// The free functions, or Tensor's methods, by name. No call can match two of them equally well through defaults.
std::vector<Signature> signatures(Dialect dialect, bool as_methods);

}  // namespace modelrun::typed_api
