#pragma once

#include "runtime/module/module_to.h"

namespace modelrun {

/// A new value for the place with this index.
struct Assignment {
  size_t place;
  Value value;
};

/// Which of a module's tensors were one piece of memory when it was loaded. Those stay one, whichever is assigned,
/// while two that a host happens to give the same tensor do not become one. Immutable, and shared by clones.
class Ties {
 public:
  explicit Ties(const std::vector<Place>& places);

  /// What storing `value` in a place comes to, for it and for all that it is tied to. Changes nothing.
  std::vector<Assignment> assignments(const std::vector<Place>& places, size_t place, const Value& value) const;

 private:
  /// One mention of a storage.
  struct Member {
    size_t place;
    /// Positions among for_each_part(), from the place's value down to the tensor.
    std::vector<size_t> path;
    DType dtype;
    Shape sizes;
    Shape strides;
    /// In bytes.
    int64_t begin;
    int64_t end;

    bool has_layout_of(const Member& other) const;
  };

  std::vector<std::vector<Member>> groups_;
  /// The group and the member for each place that is itself a tied tensor.
  std::unordered_map<size_t, std::pair<size_t, size_t>> by_place_;
};

}  // namespace modelrun
