#pragma once

#include <modelrun/npy_reader.h>

#include <map>

namespace modelrun::cli {

/// A run of entries along a tensor's first dimension.
struct Rows {
  int64_t start = 0;
  int64_t count = 0;
};

/// What one --input names.
struct InputContents {
  enum class Kind : uint8_t { Array, Archive, Image };

  Kind kind = Kind::Array;
  /// Only an archive's have names. An image is uint8 [height, width, 3]; the others stand in until InputFiles::read().
  NamedArrays arrays;
};

/// Opens inputs, and reads their elements only when and as far as a call needs them.
class InputFiles {
 public:
  /// A file or a pipe, of whichever kind its first bytes say.
  InputContents open(const std::string& path);

  /// The elements of a stand-in, or any other tensor itself. `rows` must follow on from those last read of it.
  Tensor read(const Tensor& tensor, std::optional<Rows> rows = {});

 private:
  struct Source {
    /// Keeps the key taken.
    Tensor stand_in;
    std::unique_ptr<ArrayReader> reader;
    /// The name under which the library knows the file, and the user's.
    std::string path;
    std::string label;
    Tensor whole;
  };

  std::map<const Storage*, Source> sources_;
};

}  // namespace modelrun::cli
