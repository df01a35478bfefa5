#pragma once

#include <modelrun/package.h>

#include <string_view>

namespace modelrun::fuzz {

struct BuiltProgram {
  /// Its one method is `forward`.
  Package package;
  std::vector<Value> arguments;
  /// How many of the recipes became nodes.
  int calls = 0;
  /// The operator of the first recipe that did not, with its error.
  std::string refusal;
};

/// Makes a valid package out of any bytes, which it reads as call recipes. Each call is run as it is read, which tells
/// the types of its results, and is left out if it is refused: so the program gets past its first node.
BuiltProgram build_program(std::string_view bytes);

}  // namespace modelrun::fuzz
