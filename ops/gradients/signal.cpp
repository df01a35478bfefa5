// Gradients of the Fourier transforms. Each is linear, and its adjoint is a full transform in the other direction.

#include "core/tensor/layout.h"
#include "ops/gradients/support.h"
#include "ops/support/promotion.h"

namespace modelrun::autograd {
namespace {

enum class Domains : uint8_t { Full, RealToHalf, HalfToReal };

struct Transform {
  Domains domains;
  bool forward;
  /// As _fft_c2c takes it.
  int64_t scaling;
  Shape dims;
  /// Of the real signal along the last of `dims`. Only for RealToHalf.
  int64_t length = 0;
};

/// Cuts the dimension short, or adds zeros.
Tensor resized(const Tensor& x, int64_t dim, int64_t length) {
  if (length <= x.size(dim)) return x.narrow(dim, 0, length);
  return aten("constant_pad_nd", {x.transpose(dim, -1), Shape{0, length - x.size(dim)}}).transpose(dim, -1);
}

void set_adjoint(Backward& b, const Transform& transform) {
  Tensor gradient = b.grad().to(promote_types(b.grad().dtype(), DType::Complex64));
  if (transform.dims.empty()) return b.set(0, gradient);
  const int64_t last = transform.dims.back();
  if (transform.domains == Domains::RealToHalf) gradient = resized(gradient, last, transform.length);
  gradient = aten("_fft_c2c", {gradient, transform.dims, transform.scaling, !transform.forward});
  if (transform.domains == Domains::HalfToReal) {
    // Every frequency but the first, and the last of an even length, also stood for its mirror image.
    const int64_t length = gradient.size(last);
    const Tensor counts = ones({length / 2 + 1}, real_dtype(gradient.dtype()), gradient.device());
    counts.narrow(0, 1, (length - 1) / 2).fill_(2);
    gradient = (gradient.narrow(last, 0, counts.numel()).transpose(last, -1) * counts).transpose(last, -1);
  }
  for (const int64_t dim : transform.dims) gradient = resized(gradient, dim, b.sizes(0)[wrap_dim(dim, gradient.dim())]);
  b.set(0, gradient);
}

/// For the operators of torch.fft, which take (self, lengths, dims, norm).
void define_transform(Names names, Domains domains, bool forward) {
  define_nonholomorphic(names, kSavesNothing, [=](Backward& b) {
    const std::string norm = b[3].is_none() ? "backward" : b[3].to_string();
    Transform transform{domains, forward, norm == "ortho" ? 1 : (norm == "forward") == forward ? 2 : 0};
    const Shape lengths = b[1].is_none() ? Shape() : b[1].to_shape();
    if (!b[2].is_none()) transform.dims = b[2].to_shape();
    for (int64_t dim = -std::ssize(b[1].is_none() ? b.sizes(0) : lengths); b[2].is_none() && dim < 0; ++dim)
      transform.dims.push_back(dim);
    if (domains == Domains::RealToHalf) {
      const bool is_given = !lengths.empty() && lengths.back() != -1;
      transform.length = is_given ? lengths.back() : b.sizes(0)[wrap_dim(transform.dims.back(), b.grad().dim())];
    }
    set_adjoint(b, transform);
  });
}

void define_transforms() {
  define_transform({"fft_fft", "fft_fft2", "fft_fftn"}, Domains::Full, true);
  define_transform({"fft_ifft", "fft_ifft2", "fft_ifftn"}, Domains::Full, false);
  define_transform({"fft_rfft", "fft_rfft2", "fft_rfftn"}, Domains::RealToHalf, true);
  define_transform({"fft_ihfft", "fft_ihfft2", "fft_ihfftn"}, Domains::RealToHalf, false);
  define_transform({"fft_hfft", "fft_hfft2", "fft_hfftn"}, Domains::HalfToReal, true);
  define_transform({"fft_irfft", "fft_irfft2", "fft_irfftn"}, Domains::HalfToReal, false);
}

}  // namespace

MODELRUN_GRADIENTS() {
  define_transforms();
  define_nonholomorphic({"_fft_c2c"}, kSavesNothing, [](Backward& b) {
    set_adjoint(b, {Domains::Full, b[3].to_bool(), b[2].to_int(), b[1].to_shape()});
  });
  define_nonholomorphic({"_fft_r2c"}, kSavesNothing, [](Backward& b) {
    const Shape dims = b[1].to_shape();
    set_adjoint(b, {Domains::RealToHalf, true, b[2].to_int(), dims, b.sizes(0)[wrap_dim(dims.back(), b.grad().dim())]});
  });
  define_nonholomorphic({"_fft_c2r"}, kSavesNothing, [](Backward& b) {
    set_adjoint(b, {Domains::HalfToReal, false, b[2].to_int(), b[1].to_shape()});
  });
  define({"stft", "istft"}, Rule::Kind::Composite);
}

}  // namespace modelrun::autograd
