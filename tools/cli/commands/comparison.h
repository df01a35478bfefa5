#pragma once

#include <modelrun/npy.h>

/// Checking outputs against reference arrays.
namespace modelrun::cli {

/// Numbers match when |actual - expected| <= absolute + relative * |expected|. Integers and bools must be equal.
struct Tolerance {
  double relative = 0;
  double absolute = 0;
};

struct Comparison {
  std::string output;
  bool matches = true;
  /// Between finite elements.
  double largest_difference = 0;
  /// One line for people.
  std::string verdict;
};

/// An .npy is the reference for the first output.
NamedArrays read_references(const std::string& path);

/// A reference goes with the output of its name, and "arr_N" with the Nth. Throws for one that goes with none.
std::vector<Comparison> compare_outputs(const NamedArrays& outputs, const NamedArrays& references, Tolerance tolerance);

}  // namespace modelrun::cli
