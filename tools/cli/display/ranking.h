#pragma once

#include <modelrun/module.h>

#include "io/nesting.h"

/// A classifier's best classes.
namespace modelrun::cli {

/// From the file at `path`, or else from the package's metadata "labels". Either holds one name to a line, a JSON
/// array, or a JSON object from index to name, alone or as the "id2label" of a Hugging Face configuration.
std::vector<std::string> find_labels(const std::string& path, const Module& module);

/// For each row of the output called "logits", or else of the first floating-point one, a list of the `count` best
/// {"index", "label", "score", "probability"}. `labels` may be empty.
Value rank_classes(const std::vector<Leaf>& outputs, int64_t count, const std::vector<std::string>& labels);

void print_ranking(const Value& ranking);

}  // namespace modelrun::cli
