#include <modelrun/npy_reader.h>

#include <algorithm>
#include <functional>
#include <map>

#include "core/base/utf8.h"
#include "core/tensor/layout.h"
#include "format/archive.h"
#include "format/limits.h"
#include "format/npy_header.h"

namespace modelrun {
namespace {

using namespace format;

constexpr std::string_view kSuffix = ".npy";

/// Hands out the bytes of a file or an archive entry in order.
class Source {
 public:
  using Read = std::function<void(std::span<std::byte>)>;

  Source(uint64_t size, Read read) : remaining_(size), read_(std::move(read)) {}

  uint64_t remaining() const { return remaining_; }
  void read(std::span<std::byte> out) {
    MODELRUN_CHECK(out.size() <= remaining_, "it is truncated");
    read_(out);
    remaining_ -= out.size();
  }
  std::string text(size_t length) {
    std::string result(length, '\0');
    read(std::as_writable_bytes(std::span(result)));
    return result;
  }

 private:
  uint64_t remaining_;
  Read read_;
};

NpyHeader read_header(Source& source) {
  MODELRUN_CHECK(source.remaining() > 0, "it is empty");
  const std::string magic = source.text(std::min<uint64_t>(kNpyMagic.size(), source.remaining()));
  MODELRUN_CHECK(kNpyMagic.starts_with(magic), "it is not a NumPy array; numpy.save() writes those");
  const int version = static_cast<uint8_t>(source.text(2)[0]);
  MODELRUN_CHECK(version >= 1 && version <= 3, "its .npy version {} is unknown", version);
  uint32_t length = 0;
  source.read(std::as_writable_bytes(std::span(&length, 1)).first(version == 1 ? 2 : 4));
  MODELRUN_CHECK(length <= kMebibyte, "its header is longer than the limit of 1 MiB");
  return parse_npy_header(source.text(length));
}

Shape fortran_strides(Shape sizes) {
  std::ranges::reverse(sizes);
  Shape strides = contiguous_strides(sizes);
  std::ranges::reverse(strides);
  return strides;
}

/// Takes a dense tensor whose bits are those of unsigned integers.
Tensor widen_unsigned(const Tensor& bits) {
  if (bits.dtype() == DType::Int64) {
    const std::span values(bits.data<const int64_t>(), bits.numel());
    MODELRUN_CHECK(std::ranges::all_of(values, [](int64_t value) { return value >= 0; }),
                   "it holds a uint64 that is too large for int64");
    return bits;
  }
  Tensor wide = empty_strided(bits.sizes(), bits.strides(), bits.dtype() == DType::Int16 ? DType::Int32 : DType::Int64);
  if (bits.dtype() == DType::Int16) {
    std::copy_n(reinterpret_cast<const uint16_t*>(bits.raw_data()), bits.numel(), wide.data<int32_t>());
  } else {
    std::copy_n(reinterpret_cast<const uint32_t*>(bits.raw_data()), bits.numel(), wide.data<int64_t>());
  }
  return wide;
}

Tensor read_elements(Source& source, const NpyHeader& header) {
  const Shape strides = header.fortran_order ? fortran_strides(header.sizes) : contiguous_strides(header.sizes);
  const Tensor tensor = empty_strided(header.sizes, strides, header.dtype);
  const std::span bytes(tensor.raw_data(), tensor.nbytes());
  source.read(bytes);

  if (header.big_endian) {
    const size_t width = element_size(header.dtype) / (is_complex(header.dtype) ? 2 : 1);
    for (size_t offset = 0; offset < bytes.size(); offset += width) std::ranges::reverse(bytes.subspan(offset, width));
  }
  if (header.dtype == DType::Bool) {
    // NumPy takes any byte for true, and C++ only 1.
    for (std::byte& element : bytes) element = std::min(element, std::byte{1});
  }
  return header.needs_widening ? widen_unsigned(tensor) : tensor;
}

/// One array, whose errors name its file and entry.
class Reader final : public ArrayReader {
 public:
  /// `finish` runs after the last element has been read.
  Reader(std::filesystem::path path, std::string name, Source source, std::function<void()> finish)
      : path_(std::move(path)), name_(std::move(name)), source_(std::move(source)), finish_(std::move(finish)) {
    naming_array([&] {
      header_ = read_header(*source_);
      const int64_t size = checked_mul(header_.sizes.product(), element_size(header_.dtype));
      MODELRUN_CHECK(static_cast<uint64_t>(size) <= source_->remaining(),
                     "it is truncated: the shape {} needs {} bytes, and there are {}", header_.sizes, size,
                     source_->remaining());
      // An entry that is open has buffers of its own, and an archive may have any number of small ones.
      if (header_.fortran_order || static_cast<uint64_t>(size) < kMebibyte) whole_ = next(header_.sizes, true);
    });
  }

  const std::string& name() const override { return name_; }
  const Shape& sizes() const override { return header_.sizes; }
  DType dtype() const override {
    if (!header_.needs_widening) return header_.dtype;
    return header_.dtype == DType::Int16 ? DType::Int32 : DType::Int64;
  }

  Tensor read() override {
    MODELRUN_CHECK(rows_read_ == 0, "some rows of the array have been read already");
    if (!whole_.defined()) naming_array([&] { whole_ = next(header_.sizes, true); });
    return whole_;
  }

  Tensor read_rows(int64_t count) override {
    MODELRUN_CHECK(!sizes().empty() && count >= 0 && count <= sizes()[0] - rows_read_,
                   "an array of shape {} has no {} rows after the first {}", sizes(), count, rows_read_);
    const int64_t start = std::exchange(rows_read_, rows_read_ + count);
    if (whole_.defined()) return whole_.narrow(0, start, count);
    Shape part = sizes();
    part[0] = count;
    Tensor rows;
    naming_array([&] { rows = next(part, rows_read_ == sizes()[0]); });
    return rows;
  }

 private:
  Tensor next(const Shape& sizes, bool is_last) {
    if (!source_) return empty(sizes, dtype());
    NpyHeader part = header_;
    part.sizes = sizes;
    Tensor tensor = read_elements(*source_, part);
    if (is_last) {
      std::exchange(finish_, {})();
      source_.reset();
    }
    return tensor;
  }

  template <class Action>
  void naming_array(const Action& action) const {
    naming_file("read", path_, [&] {
      try {
        action();
      } catch (const Error& error) {
        if (name_.empty()) throw;
        fail("entry '{}{}': {}", name_, kSuffix, error.what());
      }
    });
  }

  std::filesystem::path path_;
  std::string name_;
  std::optional<Source> source_;
  std::function<void()> finish_;
  NpyHeader header_;
  int64_t rows_read_ = 0;
  Tensor whole_;
};

using Readers = std::vector<std::unique_ptr<ArrayReader>>;

std::unique_ptr<ArrayReader> open_npy(const std::filesystem::path& path) {
  const InputFile file = naming_file("read", path, [&] {
    InputFile opened(path);
    MODELRUN_CHECK(!has_zip_signature(opened.head(4)), "it is a zip archive, not a single .npy array");
    return opened;
  });
  const auto read = [file, offset = uint64_t{0}](std::span<std::byte> out) mutable {
    file.read(offset, out);
    offset += out.size();
  };
  return std::make_unique<Reader>(path, "", Source(file.size(), read), [] {});
}

struct OpenArchive {
  explicit OpenArchive(const InputFile& opened) : file(opened), reader(file) {}

  InputFile file;
  ArchiveReader reader;
};

struct OpenEntry {
  std::shared_ptr<const OpenArchive> archive;
  EntryReader reader;
};

Readers open_npz(const std::filesystem::path& path, std::optional<uint64_t> max_bytes) {
  const auto archive = naming_file("read", path, [&] {
    const InputFile file(path);
    MODELRUN_CHECK(has_zip_signature(file.head(4)), "it is not an .npz archive");
    auto opened = std::make_shared<const OpenArchive>(file);
    const uint64_t limit = max_bytes.value_or(max_decompressed_bytes(file.size()));
    uint64_t total = 0;
    for (const ArchiveEntry& entry : opened->reader.entries()) {
      MODELRUN_CHECK(entry.name.ends_with(kSuffix), "it is not an .npz archive: its entry '{}' is not an .npy",
                     entry.name);
      MODELRUN_CHECK(entry.size <= limit - total, "it decompresses to more than the limit of {} bytes", limit);
      total += entry.size;
    }
    return opened;
  });
  Readers readers;
  for (const ArchiveEntry& entry : archive->reader.entries()) {
    const auto open = naming_file(
        "read", path, [&] { return std::make_shared<OpenEntry>(OpenEntry{archive, archive->reader.open(entry)}); });
    readers.push_back(
        std::make_unique<Reader>(path, entry.name.substr(0, entry.name.size() - kSuffix.size()),
                                 Source(entry.size, [open](std::span<std::byte> out) { open->reader.read(out); }),
                                 [open] { open->reader.finish(); }));
  }
  return readers;
}

/// An array as the pieces of its file.
struct EncodedArray {
  explicit EncodedArray(const Tensor& tensor) {
    MODELRUN_CHECK(tensor.defined(), "the tensor is undefined");
    dense = tensor.to(Device()).contiguous();
    preamble = make_npy_preamble(dense.dtype(), dense.sizes());
  }
  std::vector<Bytes> pieces() const { return {bytes_of(preamble), Bytes(dense.raw_data(), dense.nbytes())}; }

  Tensor dense;
  std::string preamble;
};

/// Gives out entry names that stay inside the folder they are unzipped to, each once.
class EntryNames {
 public:
  std::string make(std::string name) {
    constexpr size_t kMaxLength = 240;
    if (name.size() > kMaxLength) {
      size_t end = kMaxLength;
      while (end > 0 && is_utf8_continuation(name[end])) --end;
      name.resize(end);
    }
    std::ranges::replace_if(
        name, [](unsigned char c) { return c < ' ' || c == 0x7f || c == '/' || c == '\\' || c == ':'; }, '_');
    if (name.empty()) name.push_back('_');
    if (name[0] == '.') name[0] = '_';

    std::string unique = name;
    while (!uses_.emplace(unique, 1).second) unique = fmt::format("{}_{}", name, ++uses_[name]);
    return unique.append(kSuffix);
  }

 private:
  std::map<std::string, size_t> uses_;
};

}  // namespace

Tensor read_npy(const std::filesystem::path& path) { return open_npy(path)->read(); }

NamedArrays read_npz(const std::filesystem::path& path, std::optional<uint64_t> max_bytes) {
  NamedArrays arrays;
  for (const auto& reader : open_npz(path, max_bytes)) arrays.emplace_back(reader->name(), reader->read());
  return arrays;
}

std::vector<std::unique_ptr<ArrayReader>> open_arrays(const std::filesystem::path& path) {
  if (is_npz(path)) return open_npz(path, {});
  Readers readers;
  readers.push_back(open_npy(path));
  return readers;
}

bool is_npz(const std::filesystem::path& path) {
  return naming_file("read", path, [&] { return has_zip_signature(InputFile(path).head(4)); });
}

void write_npy(const Tensor& tensor, const std::filesystem::path& path) {
  naming_file("write", path, [&] { replace_file(path, EncodedArray(tensor).pieces()); });
}

void write_npz(const NamedArrays& arrays, const std::filesystem::path& path) {
  naming_file("write", path, [&] {
    std::vector<EncodedArray> encoded;
    encoded.reserve(arrays.size());  // The entries point into these.
    std::vector<NewEntry> entries;
    EntryNames names;
    for (const auto& [name, tensor] : arrays)
      entries.push_back({names.make(name), encoded.emplace_back(tensor).pieces()});
    write_archive(path, entries, FirstEntry::Unaligned);
  });
}

}  // namespace modelrun
