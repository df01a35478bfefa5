#pragma once

#include <sys/stat.h>

#include <filesystem>
#include <memory>
#include <new>
#include <span>
#include <string>
#include <utility>

#include "core/base/check.h"

namespace modelrun::format {

using Bytes = std::span<const std::byte>;

inline Bytes bytes_of(std::string_view text) { return std::as_bytes(std::span(text)); }

/// Throws the operating system's description of errno.
[[noreturn]] void fail_with_errno();

/// Runs `action`, and starts the message of any failure with "cannot <task>".
template <class Action>
auto naming_task(std::string_view task, const Action& action) {
  try {
    return action();
  } catch (const std::bad_alloc&) {
    fail("cannot {}: out of memory", task);
  } catch (const std::runtime_error& error) {
    fail("cannot {}: {}", task, error.what());
  }
}

/// naming_task() with "<verb> '<path>'".
template <class Action>
auto naming_file(std::string_view verb, const std::filesystem::path& path, const Action& action) {
  return naming_task(fmt::format("{} '{}'", verb, path.string()), action);
}

/// An open file descriptor.
class Descriptor {
 public:
  /// Takes the result of open(), and throws if that failed.
  explicit Descriptor(int number);
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&&) = delete;
  ~Descriptor();

  int get() const { return number_; }
  /// Leaves closing to the caller.
  void release() { number_ = -1; }

 private:
  int number_;
};

/// A regular file that is open for reading, or the contents of one. It stays the same file whatever later happens to
/// its name, and so do its copies. Thread-safe.
class InputFile {
 public:
  explicit InputFile(const std::filesystem::path& path);
  /// `contents` must outlive this and its copies.
  explicit InputFile(Bytes contents) : contents_(contents) {}

  bool is_in_memory() const { return descriptor_ == nullptr; }
  /// As it was given. Empty for a file in memory.
  const std::filesystem::path& path() const { return path_; }
  uint64_t size() const { return is_in_memory() ? contents_.size() : static_cast<uint64_t>(first_status_.st_size); }

  // These three are not for a file in memory.
  int descriptor() const { return descriptor_->get(); }
  /// As it was when the file was opened.
  const struct stat& first_status() const { return first_status_; }
  struct stat status() const;

  /// Fills `out`, or throws.
  void read(uint64_t offset, std::span<std::byte> out) const;
  /// The first `count` bytes, or all of a shorter file.
  std::string head(size_t count) const;

 private:
  std::filesystem::path path_;
  std::shared_ptr<const Descriptor> descriptor_;
  struct stat first_status_{};
  Bytes contents_;
};

/// A new file beside `target`, which takes the target's place on commit() and is otherwise removed.
class Replacement {
 public:
  explicit Replacement(const std::filesystem::path& target);
  Replacement(const Replacement&) = delete;
  Replacement& operator=(const Replacement&) = delete;
  ~Replacement();

  /// Where to write. The file exists, and is empty at first.
  const std::filesystem::path& path() const { return temporary_; }
  /// Returns once the contents are on the disk under the target's name.
  void commit();

 private:
  std::filesystem::path target_;
  std::filesystem::path temporary_;
};

/// Replaces `path` atomically with the pieces, one after another.
void replace_file(const std::filesystem::path& path, std::span<const Bytes> pieces);

}  // namespace modelrun::format
