#include "io/input_files.h"

#include <cstring>

#include "display/text.h"
#include "io/images.h"

namespace modelrun::cli {
namespace {

using File = std::unique_ptr<FILE, int (*)(FILE*)>;

constexpr size_t kSignatureLength = 8;
constexpr uint64_t kMaxPipedBytes = uint64_t{64} << 30U;

[[noreturn]] void fail_with_errno(const std::string& path) { fail("cannot read '{}': {}", path, std::strerror(errno)); }

std::string read_some(FILE* file, size_t count, const std::string& path) {
  std::string bytes(count, '\0');
  bytes.resize(std::fread(bytes.data(), 1, count, file));
  if (std::ferror(file) != 0) fail_with_errno(path);
  return bytes;
}

/// Readers seek, so what comes through a pipe goes to a temporary file, which has no name and so outlives nothing.
File copy_of_pipe(FILE* pipe, const std::string& signature, const std::string& path) {
  File copy(std::tmpfile(), std::fclose);
  if (copy == nullptr) fail_with_errno(path);
  // The signature of anything else is enough for the reader to say what is wrong.
  const bool is_known = is_image(signature) || signature.starts_with("\x93NUMPY") || signature.starts_with("PK");
  uint64_t total = 0;
  for (std::string chunk = signature; !chunk.empty(); chunk = is_known ? read_some(pipe, 1U << 16U, path) : "") {
    total += chunk.size();
    if (total > kMaxPipedBytes)
      fail("cannot read '{}': a pipe may give at most {}", path, format_bytes(kMaxPipedBytes));
    if (std::fwrite(chunk.data(), 1, chunk.size(), copy.get()) != chunk.size()) fail_with_errno(path);
  }
  if (std::fflush(copy.get()) != 0) fail_with_errno(path);
  return copy;
}

/// Runs `action`, whose errors speak of `path`, and has them speak of `label` instead.
template <class Action>
auto labelled(const std::string& path, const std::string& label, const Action& action) {
  try {
    return action();
  } catch (const Error& error) {
    std::string message = error.what();
    if (const size_t place = message.find(path); place != std::string::npos) message.replace(place, path.size(), label);
    throw Error(message);
  }
}

}  // namespace

InputContents InputFiles::open(const std::string& path) {
  std::error_code ignored;
  const std::filesystem::file_status status = std::filesystem::status(path, ignored);
  std::string signature;
  std::string readable = path;
  File copy(nullptr, std::fclose);
  if (is_fifo(status) || is_regular_file(status)) {
    const File file(std::fopen(path.c_str(), "rb"), std::fclose);
    if (file == nullptr) fail_with_errno(path);
    signature = read_some(file.get(), kSignatureLength, path);
    if (is_fifo(status)) {
      copy = copy_of_pipe(file.get(), signature, path);
      readable = fmt::format("/proc/self/fd/{}", fileno(copy.get()));
    }
  }

  return labelled(readable, path, [&]() -> InputContents {
    if (is_image(signature)) return {InputContents::Kind::Image, {{"", read_image(readable)}}};
    InputContents contents{is_npz(readable) ? InputContents::Kind::Archive : InputContents::Kind::Array};
    for (std::unique_ptr<ArrayReader>& reader : open_arrays(readable)) {
      const Tensor stand_in = empty({}, reader->dtype()).expand(reader->sizes());
      contents.arrays.emplace_back(reader->name(), stand_in);
      sources_.emplace(stand_in.storage().get(), Source{stand_in, std::move(reader), readable, path});
    }
    return contents;
  });
}

Tensor InputFiles::read(const Tensor& tensor, std::optional<Rows> rows) {
  const auto found = sources_.find(tensor.storage().get());
  if (found == sources_.end()) return rows ? tensor.narrow(0, rows->start, rows->count) : tensor;
  Source& source = found->second;
  return labelled(source.path, source.label, [&] {
    if (rows) return source.reader->read_rows(rows->count);
    if (!source.whole.defined()) source.whole = source.reader->read();
    return source.whole;
  });
}

}  // namespace modelrun::cli
