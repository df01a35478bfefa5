#pragma once

#include <string>
#include <string_view>
#include <vector>

/// The TorchScript reader's three targets. Each puts its input in the place of one entry of a small archive.
namespace modelrun::fuzz {

/// The first byte chooses among the module's pickle, that of the constants and that of the debug entries.
bool run_pickle(std::string_view input);
std::vector<std::string> pickle_seeds();

bool run_parser(std::string_view input);
/// Compiles the input as the archive's code, and calls its methods.
bool run_compiler(std::string_view input);
std::vector<std::string> code_seeds();

}  // namespace modelrun::fuzz
