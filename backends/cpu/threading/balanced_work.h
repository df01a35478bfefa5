#pragma once

#include <cstdint>

#include "core/base/function_ref.h"

namespace modelrun::cpu {

/// The items from `begin` up to, and without, `end`.
struct Range {
  int64_t begin;
  int64_t end;

  int64_t size() const { return end - begin; }
  /// One of `count` pieces whose sizes differ by at most 1.
  Range piece(int64_t index, int64_t count) const {
    if (count == 1) return *this;
    return {begin + size() * index / count, begin + size() * (index + 1) / count};
  }
};

/// Runs body(owner, items) over all of share(owner), for each of `owners` threads. A thread works through its own
/// share from the front, half of the rest at a time, and then helps the others from the back. So data stays with one
/// core when cores are equal, and little time is lost when one is slower, as on a hybrid CPU or a shared host.
/// Shares lie below 2^32, and `body` gets at most `max_items` at once.
void run_balanced(int owners, int64_t max_items, FunctionRef<Range(int)> share, FunctionRef<void(int, Range)> body);

}  // namespace modelrun::cpu
