#pragma once

#include "backends/elementwise.h"

namespace modelrun {

class Expression;

/// An input of an Expression, or a function of other terms. Valid while the Expression lives.
struct Term {
  Expression* expression;
  uint8_t slot;
};

/// Writes an elementwise program in ordinary notation, and runs it in one pass over memory:
///     Expression e(x.dtype());
///     Tensor y = e.evaluate(apply(Math::Exp, e(x) - e(peak)), x.dtype());
class Expression {
 public:
  /// Computes in compute_dtype(dtype).
  explicit Expression(DType dtype) : compute_(compute_dtype(dtype)) {}
  Expression(const Expression&) = delete;
  Expression& operator=(const Expression&) = delete;
  ~Expression() = default;

  /// Adds an input. The tensor must outlive the expression.
  Term operator()(const Tensor& tensor) {
    inputs_[next_input()].tensor = &tensor;
    return {this, input_count_++};
  }
  Term operator()(Tensor&& temporary);
  Term operator()(const Scalar& number) {
    inputs_[next_input()].number = number;
    return {this, input_count_++};
  }
  Term add_step(const Step& step);
  bool has_room(size_t inputs, size_t steps) const {
    return input_count_ + inputs <= kMaxProgramInputs && step_count_ + steps <= kMaxProgramSteps;
  }

  /// Where the results of an elementwise operator go, given its inputs.
  struct Layout {
    Shape sizes;
    Shape strides;
    Device device;
  };
  /// Broadcasts the inputs, and orders the strides as PyTorch does. Throws if the inputs do not fit together.
  Layout layout() const;
  /// The first tensor, if it is contiguous and the others have its sizes or no dimensions: then layout() is its own.
  const Tensor* plain_layout() const;

  /// `result` is an input or the latest term.
  Tensor evaluate(Term result, DType dtype);
  /// The inputs must broadcast to `out`, which they may overlap only exactly.
  void evaluate_into(Term result, const Tensor& out);
  /// evaluate_into() for a tensor of the caller's: checks it as PyTorch's in-place operators do.
  void update(Term result, const Tensor& target);

 private:
  size_t next_input() const {
    if (input_count_ == kMaxProgramInputs) [[unlikely]]
      fail_too_long();
    return input_count_;
  }
  [[noreturn]] static void fail_too_long();
  std::span<Operand> inputs() { return {inputs_.data(), input_count_}; }
  std::span<const Operand> inputs() const { return {inputs_.data(), input_count_}; }
  const Tensor& keep(Tensor temporary);

  DType compute_;
  uint8_t input_count_ = 0;
  uint8_t step_count_ = 0;
  std::array<Operand, kMaxProgramInputs> inputs_;
  std::array<Step, kMaxProgramSteps> steps_;
  TensorList temporaries_;
};

namespace detail {
inline uint8_t slot_of(Expression& /*expression*/, Term term) { return term.slot; }
inline uint8_t slot_of(Expression& expression, const Scalar& number) { return expression(number).slot; }
}  // namespace detail

/// The further operands are terms or numbers.
template <class... Rest>
Term apply(Math function, Term first, const Rest&... rest) {
  return first.expression->add_step({function, {first.slot, detail::slot_of(*first.expression, rest)...}});
}

#define MODELRUN_TERM_OPERATOR(symbol, Name)                                                \
  inline Term operator symbol(Term a, Term b) { return apply(Math::Name, a, b); }           \
  inline Term operator symbol(Term a, double b) { return apply(Math::Name, a, Scalar(b)); } \
  inline Term operator symbol(double a, Term b) { return apply(Math::Name, (*b.expression)(Scalar(a)), b); }
MODELRUN_TERM_OPERATOR(+, Add)
MODELRUN_TERM_OPERATOR(-, Subtract)
MODELRUN_TERM_OPERATOR(*, Multiply)
MODELRUN_TERM_OPERATOR(/, Divide)
#undef MODELRUN_TERM_OPERATOR

inline Term is_nan(Term x) { return apply(Math::NotEqual, x, x); }

/// function(x), with the result in `dtype`.
Tensor map_elements(Math function, const Tensor& x, DType dtype);

}  // namespace modelrun
