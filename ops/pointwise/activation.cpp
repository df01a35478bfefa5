// The activation functions of torch.nn.functional.

#include "core/base/check.h"
#include "core/dispatch/builtin.h"
#include "core/tensor/layout.h"
#include "ops/pointwise/pointwise.h"

namespace modelrun {
namespace {

using Arguments = PointwiseArguments;

Term hardtanh(Arguments& in) {
  MODELRUN_CHECK(in.dtype() != DType::UInt8 || (in.value(1).to_double() >= 0 && in.value(2).to_double() >= 0),
                 "cannot do hardtanh on an unsigned type with negative limits");
  return apply(Math::Clamp, in[0], in.fitting(1), in.fitting(2));
}

Term gelu(Arguments& in) {
  const std::string& approximation = in.value(1).to_string();
  MODELRUN_CHECK(approximation == "none" || approximation == "tanh",
                 "approximate argument must be either none or tanh.");
  return apply(approximation == "none" ? Math::Gelu : Math::GeluTanh, in[0]);
}

Term selu(Arguments& in) {
  return apply(Math::Elu, in[0], Scalar(1.6732632423543772), Scalar(1.0507009873554805), Scalar(1));
}

Term celu(Arguments& in) {
  const double alpha = in.value(1).to_double();
  MODELRUN_CHECK(alpha != 0, "ZeroDivisionError: alpha cannot be 0 for CELU");
  return apply(Math::Elu, in[0], Scalar(alpha), Scalar(1), Scalar(1 / alpha));
}

Term randomized_relu(Arguments& in) {
  MODELRUN_CHECK(!in.value(3).to_bool(), "rrelu is not supported in training mode");
  const double lower = in.value(1).to_double();
  const double upper = in.value(2).to_double();
  MODELRUN_CHECK(lower <= upper, "Lower bound should be less than or equal to the upper bound");
  return apply(Math::LeakyRelu, in[0], Scalar((lower + upper) / 2));
}

Term softshrink(Arguments& in) {
  MODELRUN_CHECK(in.value(1).to_double() >= 0, "lambda must be greater or equal to 0, but found to be {}.",
                 in.value(1).to_double());
  return apply(Math::SoftShrink, in[0], in.fitting(1));
}

Tensor prelu(const Tensor& x, const Tensor& weight) {
  Shape sizes = Shape::filled(x.dim(), 1);
  if (weight.numel() != 1) {
    MODELRUN_CHECK(x.dim() > 0, "Not allow zero-dim input tensor.");
    const int64_t channels = x.dim() > 1 ? x.size(1) : 1;
    MODELRUN_CHECK(
        channels == weight.numel(),
        "Mismatch of parameter numbers and input channel size. Found parameter numbers = {} and channel size "
        "= {}.",
        weight.numel(), channels);
    sizes[1] = channels;
  }
  MODELRUN_CHECK(weight.dim() <= 1, "prelu: Expected `weight` to be a scalar or 1D tensor, but got: ndim = {}",
                 weight.dim());
  return op<"aten::_prelu_kernel">(x, weight.reshape(sizes));
}

Tensor gated_linear_unit(const Tensor& x, int64_t dim) {
  MODELRUN_CHECK(x.dim() > 0, "glu does not support scalars because halving size must be even");
  MODELRUN_CHECK(is_floating(x.dtype()), "glu is not implemented for {}", x.dtype());
  const int64_t size = x.size(dim);
  MODELRUN_CHECK(size % 2 == 0, "Halving dimension must be even, but dimension {} is size {}", wrap_dim(dim, x.dim()),
                 size);
  Expression e(x.dtype());
  const Term value = e(x.narrow(dim, 0, size / 2));
  return e.evaluate(value * apply(Math::Sigmoid, e(x.narrow(dim, size / 2, size / 2))), x.dtype());
}

}  // namespace

MODELRUN_BUILTIN_OPERATORS() {
  const auto define = [](std::string_view name, std::string_view overload, PointwiseFormula formula,
                         Forms forms = Forms::Both, int accepts = kFloats) {
    register_pointwise({name}, {overload}, {.formula = formula, .accepts = accepts}, forms);
  };
  define("relu", kUnary, applies<Math::Relu>, Forms::Both, kIntegersOrFloats);
  define(
      "relu6", kUnary, [](Arguments& in) { return apply(Math::Clamp, in[0], Scalar(0), Scalar(6)); }, Forms::Both,
      kIntegersOrFloats);
  define("hardtanh", "(Tensor self, Scalar min_val=-1, Scalar max_val=1)", hardtanh, Forms::Both, kIntegersOrFloats);
  define("threshold", "(Tensor self, Scalar threshold, Scalar value)", applies<Math::Threshold>, Forms::Both,
         kIntegersOrFloats);
  define("leaky_relu", "(Tensor self, Scalar negative_slope=0.01)", applies<Math::LeakyRelu>);
  define("rrelu",
         "(Tensor self, Scalar lower=0.125, Scalar upper=0.3333333333333333, bool training=False, Generator? "
         "generator=None)",
         randomized_relu);
  define("elu", "(Tensor self, Scalar alpha=1, Scalar scale=1, Scalar input_scale=1)", applies<Math::Elu>);
  define("selu", kUnary, selu);
  define("celu", "(Tensor self, Scalar alpha=1.)", celu);
  define("gelu", "(Tensor self, *, str approximate=\"none\")", gelu);
  define("silu", kUnary, applies<Math::Silu>, Forms::Both, kFloats | kComplexes);
  define("mish", kUnary, applies<Math::Mish>);
  define("hardsigmoid", kUnary, applies<Math::HardSigmoid>);
  define("hardswish", kUnary, applies<Math::HardSwish>);
  define("softplus", "(Tensor self, Scalar beta=1, Scalar threshold=20)", applies<Math::Softplus>, Forms::Functional);
  define("hardshrink", "(Tensor self, Scalar lambd=0.5)", applies<Math::HardShrink>, Forms::Functional);
  define("softshrink", "(Tensor self, Scalar lambd=0.5)", softshrink, Forms::Functional);
  register_pointwise({"log_sigmoid"}, {kUnary},
                     {.formula = applies<Math::LogSigmoid>, .accepts = kFloats, .contiguous_result = true},
                     Forms::Functional);
  register_pointwise({"_prelu_kernel"}, {"(Tensor self, Tensor weight)"},
                     {applies<Math::LeakyRelu>, 0b11, Promotion::None, ResultKind::Promoted, kFloats},
                     Forms::Functional);

  register_op("aten::prelu(Tensor self, Tensor weight) -> Tensor", prelu, kAnyDevice);
  register_op("aten::glu(Tensor self, int dim=-1) -> Tensor", gated_linear_unit, kAnyDevice);
}

}  // namespace modelrun
