#include "format/file.h"

#include <fcntl.h>
#include <modelrun/files.h>
#include <sys/random.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

namespace modelrun {
namespace format {

namespace fs = std::filesystem;

void fail_with_errno() { throw Error(std::generic_category().message(errno)); }

Descriptor::Descriptor(int number) : number_(number) {
  if (number < 0) fail_with_errno();
}

Descriptor::~Descriptor() {
  if (number_ >= 0) ::close(number_);
}

// Without O_NONBLOCK, opening a named pipe would wait for a writer.
InputFile::InputFile(const fs::path& path)
    : path_(path),
      descriptor_(std::make_shared<Descriptor>(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK))),
      first_status_(status()) {
  MODELRUN_CHECK(!S_ISDIR(first_status_.st_mode), "it is a directory");
  MODELRUN_CHECK(S_ISREG(first_status_.st_mode), "it is not a regular file");
}

struct stat InputFile::status() const {
  struct stat result{};
  if (::fstat(descriptor(), &result) != 0) fail_with_errno();
  return result;
}

void InputFile::read(uint64_t offset, std::span<std::byte> out) const {
  if (is_in_memory()) {
    MODELRUN_CHECK(offset <= size() && out.size() <= size() - offset, "the file is truncated");
    std::ranges::copy(contents_.subspan(offset, out.size()), out.begin());
    return;
  }
  while (!out.empty()) {
    const ssize_t count = ::pread(descriptor(), out.data(), out.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_with_errno();
    MODELRUN_CHECK(count > 0, "the file is truncated");
    offset += count;
    out = out.subspan(count);
  }
}

std::string InputFile::head(size_t count) const {
  std::string text(std::min<uint64_t>(count, size()), '\0');
  read(0, std::as_writable_bytes(std::span(text)));
  return text;
}

// Resolving the target writes through a symbolic link instead of replacing the link.
Replacement::Replacement(const fs::path& target) {
  MODELRUN_CHECK(!target.empty(), "the path is empty");
  const fs::file_status status = fs::status(target);
  MODELRUN_CHECK(!fs::is_directory(status), "it is a directory");
  MODELRUN_CHECK(!fs::exists(status) || fs::is_regular_file(status), "it is not a regular file");
  target_ = fs::weakly_canonical(fs::absolute(target));

  uint64_t random = 0;
  if (::getentropy(&random, sizeof(random)) != 0) fail_with_errno();
  temporary_ = target_.parent_path() / fmt::format(".modelrun-{:016x}.tmp", random);
  const mode_t mode = fs::exists(status) ? static_cast<mode_t>(status.permissions() & fs::perms::all) | S_IWUSR : 0666;
  const Descriptor created(::open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
}

Replacement::~Replacement() { ::unlink(temporary_.c_str()); }

void Replacement::commit() {
  const Descriptor file(::open(temporary_.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat old{};
  if (::stat(target_.c_str(), &old) == 0) ::fchmod(file.get(), old.st_mode & ACCESSPERMS);
  if (::fsync(file.get()) != 0 || ::rename(temporary_.c_str(), target_.c_str()) != 0) fail_with_errno();
  // The new file is in place by now, so a folder that cannot be synchronised is no reason to report a failure.
  const int folder = ::open(target_.parent_path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (folder >= 0) ::fsync(Descriptor(folder).get());
}

void replace_file(const fs::path& path, std::span<const Bytes> pieces) {
  Replacement replacement(path);
  const Descriptor file(::open(replacement.path().c_str(), O_WRONLY | O_CLOEXEC));
  for (Bytes rest : pieces) {
    while (!rest.empty()) {
      const ssize_t count = ::write(file.get(), rest.data(), rest.size());
      if (count < 0 && errno == EINTR) continue;
      if (count < 0) fail_with_errno();
      rest = rest.subspan(count);
    }
  }
  replacement.commit();
}

}  // namespace format

void write_file(const std::filesystem::path& path, std::string_view contents) {
  const format::Bytes pieces[] = {format::bytes_of(contents)};
  format::naming_file("write", path, [&] { format::replace_file(path, pieces); });
}

}  // namespace modelrun
