#pragma once

#include <modelrun/tensor.h>

#include <filesystem>

/// NumPy's array files. Readers trust nothing in them, and writers replace their file atomically.
namespace modelrun {

/// The entries of an .npz, in order, without the ".npy" of their names.
using NamedArrays = std::vector<std::pair<std::string, Tensor>>;

/// Reads either byte order, C or Fortran order, and header versions 1 to 3. Two-byte void is bfloat16.
/// uint16, uint32 and uint64 become the next signed type, if their values fit. Pickled objects are refused.
MODELRUN_API Tensor read_npy(const std::filesystem::path& path);

/// Refuses an archive whose entries come to more than `max_bytes`: by default, 1 GiB or 16 times the file's size.
MODELRUN_API NamedArrays read_npz(const std::filesystem::path& path, std::optional<uint64_t> max_bytes = {});

/// Whether the file begins as an .npz does, whatever its name.
MODELRUN_API bool is_npz(const std::filesystem::path& path);

/// bfloat16, which NumPy lacks, is written as two-byte void, as ml_dtypes does.
MODELRUN_API void write_npy(const Tensor& tensor, const std::filesystem::path& path);

/// So that unzipping is safe, slashes, colons and control characters in a name become "_", and so does a leading
/// dot. A name that is then taken gains "_2", "_3" and so on.
MODELRUN_API void write_npz(const NamedArrays& arrays, const std::filesystem::path& path);

}  // namespace modelrun
