#include "runtime/vm/write_log.h"

#include <algorithm>

#include "runtime/module/stored_values.h"

namespace modelrun {
namespace {

constexpr size_t kMinCapacity = 64;
/// Keeping a growing cache's old value to the end of the call would double its memory.
constexpr size_t kMaxKeptBytes = size_t{256} << 10U;
constexpr size_t kMaxKeptValues = 1024;

constinit thread_local WriteLog* innermost_log = nullptr;

/// Roughly: it looks into no container that lies inside another.
size_t bytes_held(const Value& value, bool is_inner = false) {
  if (value.is_tensor()) return value.to_tensor().storage()->size();
  if (memory_identity(value) == nullptr) return sizeof(Value);
  if (is_inner || value.is_dict() || (value.is_list() && value.items().size() > kMaxKeptValues)) return SIZE_MAX / 2;
  size_t bytes = 0;
  for_each_part(value, [&](const Value& part) { bytes = std::min(bytes + bytes_held(part, true), SIZE_MAX / 2); });
  return bytes;
}

}  // namespace

WriteLog::WriteLog() : outer_(std::exchange(innermost_log, this)) {}

WriteLog::~WriteLog() { innermost_log = outer_; }

WriteLog* WriteLog::current() { return innermost_log; }

void WriteLog::reserve(size_t count) {
  if (written_.size() + count <= written_.capacity()) return;
  // A loop writes the same few things again and again.
  std::ranges::sort(written_);
  written_.erase(std::ranges::unique(written_).begin(), written_.end());
  written_.reserve(std::max(kMinCapacity, 2 * (written_.size() + count)));
}

void WriteLog::add(const RefCounted* identity) {
  reserve(1);
  written_.push_back(identity);
  refusable_count_ = 0;
}

void WriteLog::add_assignment(Object& object, Value& slot) {
  refusable_count_ = 0;
  if (object.type->kind != Class::Kind::Module) return add(&object);
  if (std::ranges::find(assignments_, &slot, &Assignment::slot) != assignments_.end()) return;
  if (assignments_.size() == kMaxKeptValues || bytes_held(slot) > kMaxKeptBytes) return add(&object);
  assignments_.push_back({Ref<Object>::share(object), &slot, slot});
}

void WriteLog::undo_assignments() {
  for (Assignment& assignment : assignments_) *assignment.slot = std::move(assignment.old);
  assignments_.clear();
}

void WriteLog::start_operator(const Operator& op, Call call) {
  const auto count = static_cast<size_t>(std::popcount(op.written_arguments()));
  reserve(count);
  for (uint64_t rest = op.written_arguments(); rest != 0; rest &= rest - 1)
    written_.push_back(memory_identity(call[std::countr_zero(rest)]));
  refusable_count_ = op.is_built_in() ? count : 0;
}

void WriteLog::forget_refused_writes() { written_.resize(written_.size() - std::exchange(refusable_count_, 0)); }

bool WriteLog::has_written(Object& root, List& constants) {
  if (written_.empty()) return false;
  std::ranges::sort(written_);
  bool found = false;
  const auto look_up = [&](const Value& part) {
    found = found || (memory_identity(part) != nullptr && std::ranges::binary_search(written_, memory_identity(part)));
  };
  for_each_reachable(Ref<Object>::share(root), look_up);
  for_each_reachable(Ref<List>::share(constants), look_up);
  return found;
}

}  // namespace modelrun
