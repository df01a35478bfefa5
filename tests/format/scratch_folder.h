#pragma once

#include <gmock/gmock.h>
#include <modelrun/error.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>

namespace modelrun::testing {

/// An empty folder that is removed with all that it holds.
class ScratchFolder {
 public:
  ScratchFolder() {
    std::string pattern = std::filesystem::temp_directory_path() / "modelrun-test-XXXXXX";
    path_ = ::mkdtemp(pattern.data());
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() { std::filesystem::remove_all(path_); }

  std::filesystem::path operator/(const std::string& name) const { return path_ / name; }
  auto file_count() const { return std::distance(std::filesystem::directory_iterator(path_), {}); }

 private:
  std::filesystem::path path_;
};

inline std::string contents_of(const std::filesystem::path& path) {
  std::ostringstream text;
  text << std::ifstream(path, std::ios::binary).rdbuf();
  return text.str();
}

/// In place, as `cp` does.
inline void overwrite(const std::filesystem::path& path, std::string_view contents) {
  std::ofstream(path, std::ios::binary) << contents;
}

inline auto fails_with(const std::string& text) { return ::testing::ThrowsMessage<Error>(::testing::HasSubstr(text)); }

}  // namespace modelrun::testing
