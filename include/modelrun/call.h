#pragma once

#include <modelrun/value.h>

namespace modelrun {

/// A constant written on a graph node, as in `prim::GetAttr[name="weight"]`.
struct NodeAttribute {
  std::string name;
  Value value;
  /// Set instead of `value` for a list of types, as in `prim::isinstance[types=[int, Tensor]]`.
  std::vector<Type> types;
};

/// What the program says about one use of an operator, for the few whose meaning depends on it.
struct Site {
  std::vector<Type> argument_types;
  std::vector<Type> result_types;
  std::vector<NodeAttribute> attributes;
};

/// Where one use of an operator finds its arguments and leaves its results, as indices into a register file.
struct Operands {
  const uint32_t* arguments = nullptr;
  const uint32_t* results = nullptr;
  uint32_t argument_count = 0;
  uint32_t result_count = 0;
  /// Bit i says that nothing reads argument i afterwards.
  uint64_t last_uses = 0;
  const Site* site = nullptr;
};

/// One invocation of a kernel. Defaults are filled in, so there is an argument for each one in the schema.
/// Cheap to copy, and valid until the kernel returns.
class MODELRUN_API Call {
 public:
  Call(Value* registers, const Operands& operands) : registers_(registers), operands_(&operands) {}

  size_t argument_count() const { return operands_->argument_count; }
  const Value& operator[](size_t index) const { return registers_[operands_->arguments[index]]; }
  size_t result_count() const { return operands_->result_count; }
  Value& result(size_t index = 0) const { return registers_[operands_->results[index]]; }

  /// Whether the argument is a tensor that nothing else can see, now or later, so that a result may take its place.
  bool can_overwrite(size_t index) const;
  /// Null unless the operator was registered with `reads_site` and is called from a program.
  const Site* site() const { return operands_->site; }

  Value* registers() const { return registers_; }
  const Operands& operands() const { return *operands_; }

 private:
  Value* registers_;
  const Operands* operands_;
};

}  // namespace modelrun
