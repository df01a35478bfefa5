#pragma once

#include <functional>

#include "core/autograd/backward.h"

/// The gradients of the built-in operators. They are kept apart from the operators' registrations, by name, because
/// one formula serves many overloads and their in-place forms, and so that inference never pays to register them.
namespace modelrun::autograd {

using Formula = std::function<void(Backward&)>;

struct Rule {
  enum class Kind : uint8_t {
    Formula,
    /// Its results are constants as far as gradients go, and its writes are not recorded.
    Constant,
    /// It deals with gradients itself, so it runs in its caller's grad mode and nothing is recorded for it.
    Transparent,
  };

  Kind kind = Kind::Formula;
  Formula formula;
};

/// Names are those after "aten::", unless they have a namespace. "add" stands for every overload, and for `add_` too.
/// "max.dim" is one overload, and takes precedence; "max." is the unnamed one.
void define(std::initializer_list<std::string_view> names, const Formula& formula);
void define(std::initializer_list<std::string_view> names, Rule::Kind kind);

/// Null if there is none.
const Rule* find_rule(const Operator& op);

struct FormulaFamily {
  explicit FormulaFamily(void (*function)()) noexcept;

  void (*define_formulas)();
  const FormulaFamily* next;
};

/// Opens the block in which a source file calls define(). It runs when a gradient is first recorded.
#define MODELRUN_GRADIENTS()                                                       \
  static void define_family();                                                     \
  static const ::modelrun::autograd::FormulaFamily formula_family(&define_family); \
  static void define_family()

}  // namespace modelrun::autograd
