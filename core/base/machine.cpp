#include "core/base/machine.h"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <fstream>
#include <vector>

namespace modelrun {
namespace {

namespace fs = std::filesystem;

/// The file's word at `position` as a positive number. "max" and -1, which mean no limit, give none.
std::optional<int64_t> read_number(const fs::path& file, int position = 0) {
  std::ifstream stream(file);
  std::string word;
  for (int index = 0; index <= position; ++index) {
    if (!(stream >> word)) return std::nullopt;
  }
  int64_t number = 0;
  std::from_chars(word.data(), word.data() + word.size(), number);
  return number > 0 ? std::optional(number) : std::nullopt;
}

void tighten(std::optional<int64_t>& limit, std::optional<int64_t> other) {
  if (other && (!limit || *other < *limit)) limit = other;
}

std::optional<int64_t> cores_of(std::optional<int64_t> quota, std::optional<int64_t> period) {
  return quota && period ? std::optional((*quota - 1) / *period + 1) : std::nullopt;
}

void read_group(const fs::path& folder, Quotas& quotas) {
  tighten(quotas.cores, cores_of(read_number(folder / "cpu.max"), read_number(folder / "cpu.max", 1)));
  tighten(quotas.cores, cores_of(read_number(folder / "cpu.cfs_quota_us"), read_number(folder / "cpu.cfs_period_us")));
  tighten(quotas.memory_bytes, read_number(folder / "memory.max"));
  tighten(quotas.memory_bytes, read_number(folder / "memory.limit_in_bytes"));
}

struct StackRange {
  uintptr_t lowest = 0;
  size_t size = 0;
};

StackRange find_stack() {
  pthread_attr_t attributes;
  if (pthread_getattr_np(pthread_self(), &attributes) != 0) return {};
  void* lowest = nullptr;
  size_t size = 0;
  pthread_attr_getstack(&attributes, &lowest, &size);
  pthread_attr_destroy(&attributes);
  return {reinterpret_cast<uintptr_t>(lowest), size};
}

}  // namespace

Quotas read_quotas(const fs::path& root) {
  Quotas quotas;
  std::ifstream memberships(root / "proc/self/cgroup");
  // Each line is "number:controllers:path", with no controllers under version 2.
  for (std::string number, controllers, path; std::getline(memberships, number, ':') &&
                                              std::getline(memberships, controllers, ':') &&
                                              std::getline(memberships, path);) {
    if (!controllers.empty() && controllers != "memory" && controllers.find("cpu") == std::string::npos) continue;
    // A container may see its own group at the top, and then none of the folders below exist.
    fs::path folder = root / "sys/fs/cgroup" / controllers;
    read_group(folder, quotas);
    for (const fs::path& part : fs::path(path).relative_path()) read_group(folder /= part, quotas);
  }
  return quotas;
}

size_t usable_memory() {
  static const int64_t bytes =
      std::min(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE), read_quotas().memory_bytes.value_or(INT64_MAX));
  return bytes;
}

std::optional<size_t> unused_stack() {
  thread_local const StackRange stack = find_stack();
  const size_t unused = reinterpret_cast<uintptr_t>(__builtin_frame_address(0)) - stack.lowest;
  return unused < stack.size ? std::optional(unused) : std::nullopt;
}

}  // namespace modelrun
