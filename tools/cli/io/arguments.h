#pragma once

#include <modelrun/module.h>

#include "io/argument_types.h"
#include "options.h"

namespace modelrun::cli {

/// What one call passes.
struct Arguments {
  std::vector<Value> positional;
  Kwargs named;
};

/// Gathers the pieces of a method's arguments from the command line.
class ArgumentCollector {
 public:
  /// Opens every --input, and reads every --arg. The module must outlive the collector.
  ArgumentCollector(const Module& module, const Function& method, const Options& options);

  /// Whether argument `index` of the schema has a value, or part of one.
  bool has(size_t index) const { return values_[index].has_value(); }
  /// Sets an argument, or the item that `path` leads to inside it.
  void set(size_t index, const std::vector<std::string>& path, const Value& value);
  /// The arguments, read and converted to their declared types.
  Arguments finish(const RowChoice& choose_rows = {});

 private:
  /// An argument's index, and the keys after its name in a dotted name.
  struct Target {
    size_t index = 0;
    std::vector<std::string> path;
  };

  Target find(const std::string& name) const;
  void add_input(const std::string& text);
  void add_argument(const std::string& text);
  Tensor prepare_image(const Tensor& pixels) const;
  void place_unnamed();

  const Module& module_;
  const Function& method_;
  /// By position in the schema, where `self` is 0.
  std::vector<std::optional<Value>> values_;
  /// The arrays that have no place yet.
  std::vector<Value> unnamed_;
  /// The prepared images that were given with no name, which make one batch, and its place in `unnamed_`.
  ValueList images_;
  size_t images_place_ = 0;
  InputFiles files_;
};

/// N, if `name` is the "arr_N" that numpy.savez() gives to its Nth unnamed array.
std::optional<int64_t> unnamed_position(std::string_view name);

}  // namespace modelrun::cli
