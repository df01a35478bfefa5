#pragma once

#include <modelrun/ir.h>
#include <modelrun/operator.h>

#include <array>
#include <deque>

namespace modelrun {

enum class Opcode : uint8_t {
  Operator,    ///< results = op(arguments), by way of the dispatcher when it is needed.
  Kernel,      ///< results = entry(arguments), for kernels that see no tensor or are the runtime's own.
  Move,        ///< results[i] = arguments[i], in order.
  Jump,        ///< Go to target.
  JumpUnless,  ///< Go to target unless arguments[0].
  Loop,        ///< With arguments (condition, most turns, turn): if condition and ++turn < most turns, go to target.
  Release,     ///< Nothing but the releases.
  Return,      ///< The result is arguments[0].
};

struct Instruction {
  Opcode opcode;
  uint32_t target = 0;
  Kernel::Entry entry = nullptr;
  const void* closure = nullptr;
  Operands operands;
  /// Registers to clear afterwards, because nothing reads them again.
  std::span<const uint32_t> releases;
  const Operator* op = nullptr;
  /// For messages. Null for instructions that cannot fail.
  const ir::Node* node = nullptr;
};

/// A function in the form that the interpreter runs, which is never saved. It refers to the graph that it was lowered
/// from, which must outlive it. Immutable apart from its spare register files, so any thread may run it.
class Code {
 public:
  Code() = default;
  Code(const Code&) = delete;
  Code& operator=(const Code&) = delete;
  ~Code() {
    for (std::atomic<Value*>& spare : spare_registers) delete[] spare.load();
  }

  std::vector<Instruction> instructions;
  /// The registers are the arguments, then the other variables, and from here on the constants.
  size_t first_constant = 0;
  size_t argument_count = 0;
  std::vector<Value> constants;

  // What the instructions point into.
  std::deque<std::vector<uint32_t>> register_lists;
  std::deque<Site> sites;
  std::deque<Kernel> kernels;

  /// Register files between calls, with their constants in place, so that a call neither allocates nor fills one.
  mutable std::array<std::atomic<Value*>, 32> spare_registers{};
};

/// Lowers a linked graph that has one result.
std::unique_ptr<Code> lower(const ir::Graph& graph);

}  // namespace modelrun
