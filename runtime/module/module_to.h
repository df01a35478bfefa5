#pragma once

#include "runtime/module/program.h"

/// Module::to(), as changes to the places where a module keeps values. Each builds all the new values before it
/// stores the first, so a failure changes nothing, and replaces rather than changes them, so clones see nothing.
namespace modelrun {

/// An attribute of a module that is not a submodule, or one of the package's constants.
struct Place {
  std::string name;
  Class::Role role;
  Value* value;
  /// Null for a constant.
  const Object* owner = nullptr;
  /// Whether some method assigns it.
  bool is_assigned = false;
};

std::vector<Place> stored_places(const Program& program, Object& root, List& constants);

/// The dtype of each floating-point tensor, by the name of its place.
std::map<std::string, DType> floating_dtypes(const std::vector<Place>& places);
/// The part of `dtypes` that the submodule at `path` has, under the names that it would have as a top module.
std::map<std::string, DType> dtypes_below(const std::map<std::string, DType>& dtypes, const std::string& path);
/// The floating-point dtype that most of the parameters' elements have, or float32.
DType main_dtype(const std::vector<Place>& places);

void convert_places(const std::vector<Place>& places, const std::map<std::string, DType>& package_dtypes, DType dtype);
void move_places(const std::vector<Place>& places, Device device);

}  // namespace modelrun
