#pragma once

#include <modelrun/operator.h>

namespace modelrun {

/// The program's own calls that a fused operator stands for, for operands that its kernel does not take.
/// Registers are numbered as the fused call's arguments are, and constants and results follow. Immutable once built.
struct Fallback {
  struct Step {
    const Operator* op;
    std::vector<uint32_t> operands;
    std::vector<uint32_t> results;
    /// Bit i says that operand i is an earlier step's result which no later step reads.
    uint64_t last_uses = 0;
    /// Where it stands in the model's source, for messages.
    std::string source;

    Operands view(uint64_t dead) const {
      return {operands.data(), results.data(), static_cast<uint32_t>(operands.size()),
              static_cast<uint32_t>(results.size()), dead};
    }
  };

  /// The registers, with the first `count` of the call's arguments.
  ValueList registers_for(Call call, size_t count) const;
  /// Runs the steps from `first` on, and returns the last one's first result.
  Value run(ValueList registers, size_t first = 0) const;
  Value run(Call call) const { return run(registers_for(call, call.argument_count())); }

  /// One for each register, and None where that is no constant.
  std::vector<Value> constants;
  std::vector<Step> steps;
};

}  // namespace modelrun
