#include "commands/comparison.h"

#include <cmath>

#include "display/text.h"
#include "io/arguments.h"
#include "io/elements.h"

namespace modelrun::cli {
namespace {

struct Differences {
  int64_t mismatches = 0;
  int64_t first_mismatch = 0;
  double largest = 0;

  void add(int64_t index, double difference, bool matches) {
    if (std::isfinite(difference)) largest = std::max(largest, difference);
    if (!matches && mismatches++ == 0) first_mismatch = index;
  }
};

Differences find_differences(const Tensor& actual, const Tensor& expected, Tolerance tolerance) {
  Differences differences;
  const auto compare_numbers = [&](int64_t index, auto x, auto y) {
    const double difference = std::abs(x - y);
    const bool both_nan = std::isnan(std::abs(x)) && std::isnan(std::abs(y));
    const bool is_close =
        std::isfinite(difference) && difference <= tolerance.absolute + tolerance.relative * std::abs(y);
    differences.add(index, difference, x == y || both_nan || is_close);
  };
  const DType common = promote_types(actual.dtype(), expected.dtype());
  if (is_complex(common)) {
    for_each_pair<std::complex<double>>(actual, expected, compare_numbers);
  } else if (is_floating(common)) {
    for_each_pair<double>(actual, expected, compare_numbers);
  } else {
    for_each_pair<int64_t>(actual, expected, [&](int64_t index, int64_t x, int64_t y) {
      const uint64_t distance = static_cast<uint64_t>(std::max(x, y)) - static_cast<uint64_t>(std::min(x, y));
      differences.add(index, static_cast<double>(distance), x == y);
    });
  }
  return differences;
}

Comparison compare(const std::string& name, const Tensor& actual, const Tensor& expected, Tolerance tolerance) {
  if (actual.sizes() != expected.sizes()) {
    return {name, false, 0,
            fmt::format("has shape {}, but {} was expected", actual.sizes().str(), expected.sizes().str())};
  }
  const Differences differences = find_differences(actual, expected, tolerance);
  const std::string largest = fmt::format("the largest difference is {:.3g}", differences.largest);
  if (differences.mismatches == 0) return {name, true, differences.largest, "matches; " + largest};
  const Shape place = coordinates_of(differences.first_mismatch, actual.sizes());
  return {name, false, differences.largest,
          fmt::format("differs in {} of {} elements, first at {}: {} where {} was expected; {}", differences.mismatches,
                      actual.numel(), place.str(), element_at(actual, place).str(), element_at(expected, place).str(),
                      largest)};
}

}  // namespace

NamedArrays read_references(const std::string& path) {
  NamedArrays references = is_npz(path) ? read_npz(path) : NamedArrays{{"arr_0", read_npy(path)}};
  if (references.empty()) fail("'{}' holds no arrays to compare with", path);
  return references;
}

std::vector<Comparison> compare_outputs(const NamedArrays& outputs, const NamedArrays& references,
                                        Tolerance tolerance) {
  std::vector<std::string> names;
  for (const auto& [name, tensor] : outputs) names.push_back(name);
  std::vector<Comparison> comparisons;
  for (const auto& [name, expected] : references) {
    size_t index = std::ranges::find(names, name) - names.begin();
    if (index == names.size()) index = unnamed_position(name).value_or(index);
    if (index >= names.size()) {
      fail("the reference '{}' names no output (the outputs are {}){}", name, names.empty() ? "none" : join(names),
           did_you_mean(name, names));
    }
    comparisons.push_back(compare(names[index], outputs[index].second, expected, tolerance));
  }
  return comparisons;
}

}  // namespace modelrun::cli
