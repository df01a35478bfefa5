#pragma once

#include <modelrun/operator.h>

#include "ops/pointwise/expression.h"

/// What all pointwise operators share: promotion, broadcasting, the reuse of a dead operand, and the in-place forms.
/// An operator itself is a PointwiseRule, which the fusion of chains reads as well.
namespace modelrun {

class PointwiseArguments;

/// How the dtype in which an operator works follows from the result_type of its operands.
enum class Promotion : uint8_t {
  Common,
  /// Bool and integers become the default float dtype.
  Floating,
  /// Floating if the last argument, a rounding mode, is None.
  FloatingUnlessRounded,
  BoolToInteger,
  Double,
  /// The tensors must have one dtype.
  None,
  /// The tensors must have one dtype, float32 or float64, and become complex.
  Complex,
};

enum class ResultKind : uint8_t { Promoted, Bool, Real };

/// Kinds of dtype, to be joined with `|`.
enum DTypeKinds : uint8_t {
  kBools = 1,
  kIntegers = 2,
  kFloats = 4,
  kComplexes = 8,
  kIntegersOrFloats = kIntegers | kFloats,
  kNonComplex = kBools | kIntegers | kFloats,
  kAnyKind = kNonComplex | kComplexes,
};

/// Gives the result from the arguments, after any checks of its own.
using PointwiseFormula = Term (*)(PointwiseArguments& arguments);

struct PointwiseRule {
  PointwiseFormula formula;
  /// Bit i says that argument i is an operand: it counts in promotion, and is rounded to the promoted dtype.
  uint8_t operands = 0b1;
  Promotion promotion = Promotion::Common;
  ResultKind result = ResultKind::Promoted;
  /// For the promoted dtype.
  int accepts = kAnyKind;
  /// Whether the result is contiguous whatever the operands are.
  bool contiguous_result = false;
};

/// The arguments of one pointwise operator, as terms of an expression.
class PointwiseArguments {
 public:
  static constexpr size_t kMaxCount = 6;
  static constexpr uint8_t kNoSlot = 0xff;
  using Slots = std::array<uint8_t, kMaxCount>;

  /// `slots` has the term of each argument that is a tensor, and kNoSlot for the others.
  PointwiseArguments(Expression& expression, Call call, const Slots& slots, uint8_t operands, DType dtype)
      : expression_(expression), call_(call), slots_(slots), operands_(operands), dtype_(dtype) {}

  Term operator[](size_t index);
  /// For a Scalar that PyTorch refuses if it overflows the dtype.
  Term fitting(size_t index);
  /// For an operand that PyTorch applies to half types at full precision when it is a single number.
  Term unrounded(size_t index);
  Term constant(const Scalar& number) { return expression_(number); }

  size_t count() const { return call_.argument_count(); }
  /// In a fused chain, an argument that an earlier operator computed has no Value: it reads as None.
  const Value& value(size_t index) const { return call_[index]; }
  bool is_tensor(size_t index) const { return slots_[index] != kNoSlot; }
  bool is_none(size_t index) const { return !is_tensor(index) && value(index).is_none(); }
  /// The promoted dtype.
  DType dtype() const { return dtype_; }
  bool is_whole() const { return is_integral(dtype_) || dtype_ == DType::Bool; }

 private:
  Expression& expression_;
  Call call_;
  Slots slots_;
  uint8_t operands_;
  DType dtype_;
};

/// The formula that applies one function to the first arguments, in order.
template <Math Applied>
Term applies(PointwiseArguments& arguments) {
  Step step{Applied};
  Term term{};
  for (size_t i = 0; i < traits_of(Applied).arity; ++i) step.operands[i] = (term = arguments[i]).slot;
  return term.expression->add_step(step);
}

enum class Forms : uint8_t { Functional = 1, InPlace = 2, Both = 3 };

/// Registers aten::<name><overload> for every name and overload. An overload is the functional schema from the end of
/// the name to the end of the arguments, such as ".Tensor(Tensor self, Tensor other)".
void register_pointwise(std::initializer_list<std::string_view> names,
                        std::initializer_list<std::string_view> overloads, const PointwiseRule& rule,
                        Forms forms = Forms::Both);

inline constexpr std::string_view kUnary = "(Tensor self)";
inline constexpr std::string_view kBinary = "(Tensor self, Tensor other)";
inline constexpr std::string_view kWithTensor = ".Tensor(Tensor self, Tensor other)";
inline constexpr std::string_view kWithScalar = ".Scalar(Tensor self, Scalar other)";
inline constexpr std::string_view kScalarFirst = ".Scalar_Tensor(Scalar self, Tensor other)";

/// Null unless register_pointwise() made the operator.
const PointwiseRule* find_pointwise_rule(const Operator& op);

/// Evaluates into an argument of `call` that is dead and laid out as the result, or else into a new tensor.
void evaluate_for_call(Expression& expression, Term result, DType dtype, Call call);

}  // namespace modelrun
