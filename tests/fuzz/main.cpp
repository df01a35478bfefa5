// All the fuzz targets in one libFuzzer program, which is linked once:
//
//     modelrun_fuzz --target=NAME --write-seeds=FOLDER
//     modelrun_fuzz --target=NAME [libFuzzer's options] FOLDER | FILE...

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "tests/fuzz/targets.h"

namespace {

using modelrun::fuzz::Target;

const Target* chosen = nullptr;

/// libFuzzer leaves options that start with two dashes alone.
std::string_view option(std::span<char*> words, std::string_view prefix) {
  for (const std::string_view word : words) {
    if (word.starts_with(prefix)) return word.substr(prefix.size());
  }
  return "";
}

void write_seeds(const std::filesystem::path& folder) {
  std::filesystem::create_directories(folder);
  int number = 0;
  for (const std::string& seed : chosen->seeds())
    std::ofstream(folder / fmt::format("seed-{}", number++), std::ios::binary) << seed;
}

}  // namespace

extern "C" int LLVMFuzzerInitialize(const int* count, char*** words) {
  const std::span<char*> all(*words, *count);
  const std::span<const Target> targets = modelrun::fuzz::targets();
  const auto found = std::ranges::find(targets, option(all, "--target="), &Target::name);
  if (found == targets.end()) {
    for (const Target& target : targets) fmt::print(stderr, "usage: {} --target={} FOLDER\n", all[0], target.name);
    std::exit(2);
  }
  chosen = &*found;
  if (const std::string_view folder = option(all, "--write-seeds="); !folder.empty()) {
    write_seeds(folder);
    std::exit(0);
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  chosen->run({reinterpret_cast<const char*>(data), size});
  return 0;
}
