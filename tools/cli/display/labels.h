#pragma once

#include <modelrun/module.h>

namespace modelrun::cli {

/// From the file at `path`, or else from the package's metadata "labels". Either holds one name to a line, a JSON
/// array, or a JSON object from index to name, alone or as the "id2label" of a Hugging Face configuration.
/// In JSON a name may be a list, such as ImageNet's ["n01440764", "tench"], of which the last item counts.
std::vector<std::string> find_labels(const std::string& path, const Module& module);

}  // namespace modelrun::cli
