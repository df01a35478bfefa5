#pragma once

#include <modelrun/npy.h>

#include <memory>

namespace modelrun {

/// One array of an .npy or .npz, read a few rows at a time so that it need not fit in memory. For one thread at a time,
/// together with the others from its file.
class MODELRUN_API ArrayReader {
 public:
  virtual ~ArrayReader() = default;

  /// Empty for an .npy.
  virtual const std::string& name() const = 0;
  virtual const Shape& sizes() const = 0;
  virtual DType dtype() const = 0;
  /// All of it. No row may have been read yet.
  virtual Tensor read() = 0;
  /// The next `count` entries along the first dimension. An array in Fortran order is held whole meanwhile.
  virtual Tensor read_rows(int64_t count) = 0;
};

/// Opens either kind of file, with the rules and limits of read_npy() and read_npz().
MODELRUN_API std::vector<std::unique_ptr<ArrayReader>> open_arrays(const std::filesystem::path& path);

}  // namespace modelrun
