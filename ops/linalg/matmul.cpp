#include "ops/linalg/matmul.h"

#include "backends/backend.h"
#include "backends/matmul.h"
#include "backends/reduction.h"
#include "core/base/check.h"
#include "core/dispatch/builtin.h"
#include "core/dispatch/context.h"
#include "core/tensor/layout.h"

namespace modelrun {

std::optional<DType> product_dtype(DType a, DType b) {
  if (a == b) return a;
  if (current_context().converted_dtype && is_floating(a) && is_floating(b)) return promote_types(a, b);
  return std::nullopt;
}

Tensor as_rows(const Tensor& tensor) {
  if (tensor.dim() == 2) return tensor;
  return tensor.reshape({tensor.sizes().slice(0, tensor.dim() - 1).product(), tensor.sizes().back()});
}

namespace {

constexpr OperatorOptions kProduct = any_device(Trait::SetsStrides | Trait::KeepsDtype);

DType common_dtype(DType a, DType b) {
  const std::optional<DType> dtype = product_dtype(a, b);
  MODELRUN_CHECK(dtype, "expected m1 and m2 to have the same dtype, but got: {} != {}", a, b);
  MODELRUN_CHECK(*dtype != DType::Bool, "matrix products are not implemented for 'Bool'");
  return *dtype;
}

Shape leading_sizes(const Tensor& tensor, int64_t dropped) { return tensor.sizes().slice(0, tensor.dim() - dropped); }

Shape joined(Shape first, const Shape& second) {
  first.append(second);
  return first;
}

Shape product_sizes(const Tensor& a, const Tensor& b) {
  MODELRUN_CHECK(a.size(-1) == b.size(-2), "mat1 and mat2 shapes cannot be multiplied ({}x{} and {}x{})", a.size(-2),
                 a.size(-1), b.size(-2), b.size(-1));
  return joined(leading_sizes(a, 1), {b.size(-1)});
}

/// Points and their 3x3 transforms would leave a matrix kernel's tiles almost empty. False if it did nothing.
bool multiply_tiny_matrices(const Tensor& a, const Tensor& b, const Epilogue& epilogue, const Tensor& out) {
  constexpr int64_t kMaxSide = 4;
  constexpr int64_t kMinElements = 256;
  const bool is_plain = !epilogue.bias.defined() && !epilogue.residual.defined() && a.dtype() == b.dtype();
  return is_plain && b.size(-1) > 1 && b.size(-1) <= kMaxSide && b.size(-2) <= kMaxSide &&
         out.numel() >= kMinElements &&
         backend_for(a.device()).reduction().sum_products(a.unsqueeze(-1), b.unsqueeze(-3), out.unsqueeze(-2));
}

/// Of two matrices, or of two batches with the same leading sizes. An epilogue needs a depth of at least 1.
Tensor product(const Tensor& a, const Tensor& b, const Epilogue& epilogue = {}) {
  const DType dtype = common_dtype(a.dtype(), b.dtype());
  const Shape sizes = product_sizes(a, b);
  if (a.numel() == 0 || b.numel() == 0) return zeros(sizes, dtype, a.device());
  Tensor out = empty(sizes, dtype, a.device());
  if (multiply_tiny_matrices(a, b, epilogue, out)) return out;
  backend_for(a.device()).matmul().multiply(a.to(dtype), b.to(dtype), epilogue, out);
  return out;
}

void check_matrices(const Tensor& a, const Tensor& b) {
  MODELRUN_CHECK(a.dim() == 2, "mat1 must be a matrix, got {}-D tensor", a.dim());
  MODELRUN_CHECK(b.dim() == 2, "mat2 must be a matrix, got {}-D tensor", b.dim());
}

void check_batches(const Tensor& a, const Tensor& b) {
  MODELRUN_CHECK(a.dim() == 3, "batch1 must be a 3D tensor");
  MODELRUN_CHECK(b.dim() == 3, "batch2 must be a 3D tensor");
  MODELRUN_CHECK(b.size(0) == a.size(0) && b.size(1) == a.size(2),
                 "Expected size for first two dimensions of batch2 tensor to be: [{}, {}] but got: [{}, {}].",
                 a.size(0), a.size(2), b.size(0), b.size(1));
}

void check_matrix_and_vector(const Tensor& matrix, const Tensor& vector) {
  MODELRUN_CHECK(matrix.dim() == 2 && vector.dim() == 1, "matrix @ vector expected, got {}-D and {}-D tensors",
                 matrix.dim(), vector.dim());
  MODELRUN_CHECK(matrix.size(1) == vector.size(0), "size mismatch, got mat ({}x{}), vec ({})", matrix.size(0),
                 matrix.size(1), vector.size(0));
}

bool is_one(const Scalar& value) { return value.to_complex() == 1.0; }

/// beta * addend + alpha * terms, in the dtype of `terms`. As in BLAS, a beta of 0 hides NaN in the addend.
Tensor weighted_sum(const Tensor& addend, const Tensor& terms, const Scalar& beta, const Scalar& alpha) {
  const DType dtype = terms.dtype();
  const auto scaled = [dtype](const Tensor& tensor, const Scalar& factor) {
    factor.check_fits(dtype);
    if (is_one(factor)) return tensor;
    if (dtype == DType::Bool) return op<"aten::mul.Scalar">(tensor, factor.to_bool());
    if (is_integral(dtype)) return op<"aten::mul.Scalar">(tensor, factor.to_int());
    return op<"aten::mul.Scalar">(tensor, is_complex(dtype) ? factor : Scalar(factor.to_double()));
  };
  const Tensor expanded = addend.to(dtype).expand(terms.sizes());
  if (!beta.to_bool()) return scaled(terms, alpha);
  return op<"aten::add.Tensor">(scaled(terms, alpha), scaled(expanded, beta));
}

/// beta * addend + alpha * product(a, b).
Tensor add_product(const Tensor& addend, const Tensor& a, const Tensor& b, const Scalar& beta, const Scalar& alpha) {
  const DType dtype = common_dtype(addend.dtype(), common_dtype(a.dtype(), b.dtype()));
  if (sums_in_float32(dtype) && is_one(beta) && is_one(alpha) && a.size(-1) > 0) {
    const Shape sizes = product_sizes(a, b);
    const bool is_bias = addend.dim() == 1 && addend.size(0) == sizes.back();
    Epilogue epilogue;
    (is_bias ? epilogue.bias : epilogue.residual) = (is_bias ? addend : addend.expand(sizes)).to(dtype).contiguous();
    return product(a.to(dtype), b.to(dtype), epilogue);
  }
  const DType wide = is_half(dtype) ? DType::Float32 : dtype;
  return weighted_sum(addend, product(a.to(wide), b.to(wide)), beta, alpha).to(dtype);
}

Tensor addmm(const Tensor& self, const Tensor& a, const Tensor& b, const Scalar& beta, const Scalar& alpha) {
  check_matrices(a, b);
  return add_product(self, a, b, beta, alpha);
}

Tensor baddbmm(const Tensor& self, const Tensor& a, const Tensor& b, const Scalar& beta, const Scalar& alpha) {
  check_batches(a, b);
  return add_product(self, a, b, beta, alpha);
}

/// The sum over the batch is one product whose depth runs over the batch too.
Tensor addbmm(const Tensor& self, const Tensor& a, const Tensor& b, const Scalar& beta, const Scalar& alpha) {
  check_batches(a, b);
  const int64_t depth = checked_mul(a.size(0), a.size(2));
  return add_product(self, a.transpose(0, 1).reshape({a.size(1), depth}), b.reshape({depth, b.size(2)}), beta, alpha);
}

Tensor addmv(const Tensor& self, const Tensor& matrix, const Tensor& vector, const Scalar& beta, const Scalar& alpha) {
  check_matrix_and_vector(matrix, vector);
  return add_product(self.expand({matrix.size(0)}).unsqueeze(1), matrix, vector.unsqueeze(1), beta, alpha).squeeze(1);
}

Tensor outer(const Tensor& a, const Tensor& b) {
  MODELRUN_CHECK(a.dim() == 1 && b.dim() == 1, "outer: Expected 1-D arguments, but got {}-D and {}-D", a.dim(),
                 b.dim());
  return op<"aten::mul.Tensor">(a.unsqueeze(1), b);
}

Tensor addr(const Tensor& self, const Tensor& a, const Tensor& b, const Scalar& beta, const Scalar& alpha) {
  const DType dtype = promote_types(self.dtype(), promote_types(a.dtype(), b.dtype()));
  for (const Scalar* factor : {&beta, &alpha}) {
    MODELRUN_CHECK(!factor->is_bool() || dtype == DType::Bool,
                   "Boolean beta and alpha only supported for Boolean results.");
    MODELRUN_CHECK(is_floating(dtype) || is_complex(dtype) || factor->is_int() || factor->is_bool(),
                   "For integral input tensors, arguments beta and alpha must not be floating point numbers.");
  }
  return weighted_sum(self, outer(a.to(dtype), b.to(dtype)), beta, alpha);
}

using AddFunction = Tensor (*)(const Tensor&, const Tensor&, const Tensor&, const Scalar&, const Scalar&);

/// Registers `name(self, operands, *, beta, alpha)` and its in-place form.
void register_accumulating(std::string_view name, std::string_view operands, AddFunction function) {
  const std::string arguments = fmt::format("{}, *, Scalar beta=1, Scalar alpha=1", operands);
  register_op(fmt::format("aten::{}(Tensor self, {}) -> Tensor", name, arguments), function, kProduct);
  register_op(
      fmt::format("aten::{}_(Tensor(a!) self, {}) -> Tensor(a!)", name, arguments),
      [function](const Tensor& self, const Tensor& a, const Tensor& b, const Scalar& beta, const Scalar& alpha) {
        const Tensor result = function(self, a, b, beta, alpha);
        MODELRUN_CHECK(result.sizes() == self.sizes(),
                       "Bad in-place call: input tensor size {} and output tensor size {} should match", self.sizes(),
                       result.sizes());
        MODELRUN_CHECK(product_dtype(result.dtype(), self.dtype()),
                       "result type {} can't be cast to the desired output type {}", result.dtype(), self.dtype());
        return self.copy_(result);
      },
      kAnyDevice);
}

Tensor dot(const Tensor& a, const Tensor& b) {
  MODELRUN_CHECK(a.dim() == 1 && b.dim() == 1, "1D tensors expected, but got {}D and {}D tensors", a.dim(), b.dim());
  MODELRUN_CHECK(a.numel() == b.numel(),
                 "inconsistent tensor size, expected tensor {} and src {} to have the same number of elements",
                 a.sizes(), b.sizes());
  // A long one goes in pieces that threads can share, of a number that does not depend on theirs.
  constexpr int64_t kPieces = 8;
  constexpr int64_t kMinSharedLength = 65536;
  const bool is_shared = a.numel() >= kMinSharedLength && a.dtype() == b.dtype() && !is_half(a.dtype());
  if (!is_shared) return product(a.unsqueeze(0), b.unsqueeze(1)).reshape({});
  const int64_t whole = a.numel() / kPieces * kPieces;
  const Tensor sums =
      product(a.narrow(0, 0, whole).reshape({kPieces, 1, -1}), b.narrow(0, 0, whole).reshape({kPieces, -1, 1}));
  const Tensor rest = dot(a.narrow(0, whole, a.numel() - whole), b.narrow(0, whole, a.numel() - whole));
  return op<"aten::add.Tensor">(op<"aten::sum">(sums, a.dtype()), rest);
}

Tensor broadcast_product(const Tensor& a, const Tensor& b) {
  MODELRUN_CHECK(a.dim() > 0 && b.dim() > 0,
                 "both arguments to matmul need to be at least 1D, but they are {}D and {}D", a.dim(), b.dim());
  if (b.dim() == 1) return broadcast_product(a, b.unsqueeze(1)).squeeze(-1);
  if (b.dim() == 2) return product(as_rows(a), b).reshape(joined(leading_sizes(a, 1), {b.size(1)}));
  if (a.dim() == 1) return broadcast_product(a.unsqueeze(0), b).squeeze(-2);
  const Shape batch = broadcast_sizes(leading_sizes(a, 2), leading_sizes(b, 2));
  return product(a.expand(joined(batch, {a.size(-2), a.size(-1)})), b.expand(joined(batch, {b.size(-2), b.size(-1)})));
}

Tensor linear(const Tensor& input, const Tensor& weight, const std::optional<Tensor>& bias) {
  MODELRUN_CHECK(input.dim() > 0 && (weight.dim() == 1 || weight.dim() == 2),
                 "linear needs an input of at least 1D and a weight of 1D or 2D, but they are {}D and {}D", input.dim(),
                 weight.dim());
  const Tensor columns = weight.transpose(0, -1);
  if (!bias) return broadcast_product(input, columns);
  if (weight.dim() == 2 && bias->dim() <= 1) {
    return add_product(*bias, as_rows(input), columns, 1, 1).reshape(joined(leading_sizes(input, 1), {weight.size(0)}));
  }
  const Tensor terms = broadcast_product(input, columns);
  return weighted_sum(*bias, terms.to(common_dtype(bias->dtype(), terms.dtype())), 1, 1);
}

Tensor inner(const Tensor& a, const Tensor& b) {
  if (a.dim() == 0 || b.dim() == 0) return op<"aten::mul.Tensor">(a, b);
  MODELRUN_CHECK(a.size(-1) == b.size(-1),
                 "inner() the last dimension must match on both input tensors but got shapes {} and {}", a.sizes(),
                 b.sizes());
  return product(as_rows(a), as_rows(b).transpose(0, 1)).reshape(joined(leading_sizes(a, 1), leading_sizes(b, 1)));
}

Tensor bilinear(const Tensor& left, const Tensor& right, const Tensor& weight, const std::optional<Tensor>& bias) {
  MODELRUN_CHECK(left.dim() > 0 && right.dim() > 0 && leading_sizes(left, 1) == leading_sizes(right, 1),
                 "bilinear(): input batch dimensions do not match: got {} and {}", left.sizes(), right.sizes());
  MODELRUN_CHECK(weight.dim() == 3 && weight.size(1) == left.size(-1) && weight.size(2) == right.size(-1),
                 "bilinear(): input sizes {} and {} do not match weight size {}", left.size(-1), right.size(-1),
                 weight.sizes());
  const int64_t outputs = weight.size(0);
  MODELRUN_CHECK(!bias || (bias->dim() == 1 && bias->size(0) == outputs),
                 "bilinear(): bias size does not match weight size: got {} but expected [{}]", bias->sizes(), outputs);
  const Tensor rows = as_rows(left);
  const Tensor others = as_rows(right);
  // Each row has a matrix between its two products, so the rows go in bands.
  constexpr int64_t kBandElements = int64_t{1} << 19U;
  constexpr int64_t kMinBand = 48;
  const int64_t band = std::max(kMinBand, kBandElements / std::max<int64_t>(outputs * weight.size(1), 1));
  TensorList bands;
  for (int64_t first = 0; first == 0 || first < rows.size(0); first += band) {
    check_interrupt();
    const int64_t count = std::min(band, rows.size(0) - first);
    bands.push_back(product(inner(others.narrow(0, first, count), weight), rows.narrow(0, first, count).unsqueeze(2)));
  }
  const Tensor terms =
      (bands.size() == 1 ? bands[0] : op<"aten::cat">(bands)).reshape(joined(leading_sizes(left, 1), {outputs}));
  return bias ? op<"aten::add.Tensor">(terms, *bias) : terms;
}

}  // namespace

MODELRUN_BUILTIN_OPERATORS() {
  register_op(
      "aten::mm(Tensor self, Tensor mat2) -> Tensor",
      [](const Tensor& a, const Tensor& b) {
        check_matrices(a, b);
        return product(a, b);
      },
      kProduct);
  register_op(
      "aten::bmm(Tensor self, Tensor mat2) -> Tensor",
      [](const Tensor& a, const Tensor& b) {
        check_batches(a, b);
        return product(a, b);
      },
      kProduct);
  register_op(
      "aten::mv(Tensor self, Tensor vec) -> Tensor",
      [](const Tensor& matrix, const Tensor& vector) {
        check_matrix_and_vector(matrix, vector);
        return broadcast_product(matrix, vector);
      },
      kAnyDevice);
  register_op(
      "aten::_int_mm(Tensor self, Tensor mat2) -> Tensor",
      [](const Tensor& a, const Tensor& b) {
        check_matrices(a, b);
        MODELRUN_CHECK((a.dtype() == DType::Int8 || a.dtype() == DType::UInt8) && b.dtype() == DType::Int8,
                       "_int_mm: Expected int8 or uint8 times int8, but got {} and {}", a.dtype(), b.dtype());
        return product(a.to(DType::Int32), b.to(DType::Int32));
      },
      kAnyDevice);

  register_accumulating("addmm", "Tensor mat1, Tensor mat2", addmm);
  register_accumulating("baddbmm", "Tensor batch1, Tensor batch2", baddbmm);
  register_accumulating("addbmm", "Tensor batch1, Tensor batch2", addbmm);
  register_accumulating("addmv", "Tensor mat, Tensor vec", addmv);
  register_accumulating("addr", "Tensor vec1, Tensor vec2", addr);

  register_op("aten::dot(Tensor self, Tensor tensor) -> Tensor", dot, kAnyDevice);
  register_op(
      "aten::vdot(Tensor self, Tensor other) -> Tensor",
      [](const Tensor& a, const Tensor& b) { return dot(is_complex(a.dtype()) ? op<"aten::conj_physical">(a) : a, b); },
      kAnyDevice);
  register_op("aten::inner(Tensor self, Tensor other) -> Tensor", inner, kAnyDevice);
  register_op("aten::outer(Tensor self, Tensor vec2) -> Tensor", outer, kAnyDevice);
  register_op("aten::ger(Tensor self, Tensor vec2) -> Tensor", outer, kAnyDevice);
  register_op("aten::matmul(Tensor self, Tensor other) -> Tensor", broadcast_product, kProduct);
  register_op("aten::linalg_matmul(Tensor self, Tensor other) -> Tensor", broadcast_product, kAnyDevice);
  register_op("aten::linear(Tensor input, Tensor weight, Tensor? bias=None) -> Tensor", linear, kProduct);
  register_op("aten::bilinear(Tensor input1, Tensor input2, Tensor weight, Tensor? bias=None) -> Tensor", bilinear,
              kAnyDevice);
}

}  // namespace modelrun
