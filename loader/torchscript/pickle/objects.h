#pragma once

#include "loader/torchscript/compiler/definitions.h"

namespace modelrun::torchscript {

/// Reads an archive's pickles into objects of its own classes. It knows only TorchScript's globals, and runs nothing.
class ObjectReader {
 public:
  /// An object whose class has a `__setstate__`, and what that is to be given.
  struct PendingState {
    Ref<Object> object;
    Value state;
  };

  ObjectReader(Archive& archive, Definitions& definitions) : archive_(archive), definitions_(definitions) {}

  /// Gives the definitions what the code calls `CONSTANTS`.
  void read_constants();
  Ref<Object> read_module();

  /// Children come before their parents.
  const std::vector<PendingState>& pending_states() const { return pending_; }
  /// Throws unless every attribute of every object is of its type. For after the pending states are set.
  void check_objects() const;

 private:
  class Host;

  Archive& archive_;
  Definitions& definitions_;
  std::vector<Ref<Object>> objects_;
  std::vector<PendingState> pending_;
};

}  // namespace modelrun::torchscript
