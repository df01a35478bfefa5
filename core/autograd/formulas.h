#pragma once

#include <functional>

#include "core/autograd/backward.h"
#include "core/base/family.h"

/// The gradients of the built-in operators. They are kept apart from the operators' registrations, by name, because
/// one formula serves many overloads and their in-place forms, and so that inference never pays to register them.
namespace modelrun::autograd {

using Formula = std::function<void(Backward&)>;

/// In a set of values of one call: bit(i) is argument i, and kResults stands for all the results.
inline constexpr uint64_t kResults = uint64_t{1} << 63U;
constexpr uint64_t bit(size_t index) { return uint64_t{1} << std::min<size_t>(index, 62); }

/// Which floating-point tensors a formula reads, given the arguments that require a gradient. Only those are kept alive
/// for it. Sizes, numbers, indices and masks always are.
using Saves = uint64_t (*)(Call call, uint64_t wanted);

template <uint64_t Set>
uint64_t saves_always(Call /*call*/, uint64_t /*wanted*/) {
  return Set;
}
inline constexpr Saves kSavesNothing = saves_always<0>;
inline constexpr Saves kSavesResults = saves_always<kResults>;
inline constexpr Saves kSavesArguments = saves_always<~kResults>;
inline constexpr Saves kSavesEverything = saves_always<~uint64_t{0}>;
/// For a product, in which each factor's gradient needs the others.
inline constexpr Saves kSavesOtherFactors = [](Call /*call*/, uint64_t wanted) {
  return ~kResults & (std::has_single_bit(wanted) ? ~wanted : ~uint64_t{0});
};

struct Rule {
  enum class Kind : uint8_t {
    Formula,
    /// A Formula whose results share an argument's memory, but count as new tensors.
    UnsafeViews,
    /// Its kernel only calls other operators, which are recorded in its place.
    Composite,
    /// Its results are constants as far as gradients go, and its writes are not recorded.
    Constant,
    /// Its results are bools or integers. A Formula only where it writes them to an argument.
    Discrete,
    /// It has no gradient in PyTorch either, so a model that works there does not need one.
    Undefined,
    /// It makes its first argument a constant.
    Detaching,
    /// It makes its first argument a view of what that was.
    Rebinding,
    /// It deals with gradients itself, or makes no tensor. It runs in its caller's grad mode, and is not recorded.
    Transparent,
  };

  Kind kind = Kind::Formula;
  Saves saves = kSavesEverything;
  /// Whether the formula for real numbers holds for complex ones, with no conjugate in it. Otherwise it is written for
  /// PyTorch's convention, in which a gradient is twice the loss's derivative by the conjugate.
  bool is_holomorphic = true;
  Formula formula = {};
};

using Names = std::initializer_list<std::string_view>;

/// Names are those after "aten::", unless they have a namespace. "add" stands for every overload, and for `add_` too.
/// "max.dim" is one overload, and takes precedence; "max." is the unnamed one.
void define(Names names, const Rule& rule);
inline void define(Names names, Rule::Kind kind) { define(names, Rule{.kind = kind}); }
inline void define(Names names, Saves saves, const Formula& formula) {
  define(names, Rule{.saves = saves, .formula = formula});
}
/// For an operator that conjugates, or takes a modulus or a real part.
inline void define_nonholomorphic(Names names, Saves saves, const Formula& formula) {
  define(names, Rule{.saves = saves, .is_holomorphic = false, .formula = formula});
}

/// Null if there is none.
const Rule* find_rule(const Operator& op);

struct FormulaFamily {
  explicit FormulaFamily(void (*function)()) noexcept;

  void (*define_formulas)();
  const FormulaFamily* next;
};

/// Opens the block in which a source file calls define(). It runs when a gradient is first recorded.
#define MODELRUN_GRADIENTS() MODELRUN_FAMILY(::modelrun::autograd::FormulaFamily)

}  // namespace modelrun::autograd
