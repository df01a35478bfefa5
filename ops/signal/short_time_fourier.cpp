#include <modelrun/tensor_math.h>

#include "core/base/check.h"
#include "core/dispatch/builtin.h"

namespace modelrun {
namespace {

using MaybeInt = std::optional<int64_t>;
using MaybeBool = std::optional<bool>;

/// How a signal is cut into frames.
struct Framing {
  Framing(int64_t n_fft, MaybeInt hop_length, MaybeInt win_length, const std::optional<Tensor>& given_window)
      : length(n_fft),
        hop(hop_length.value_or(n_fft / 4)),
        window_length(win_length.value_or(n_fft)),
        window(given_window) {
    MODELRUN_CHECK(length > 0, "expected 0 < n_fft, but got n_fft={}", length);
    MODELRUN_CHECK(hop > 0, "expected hop_length > 0, but got hop_length={}", hop);
    MODELRUN_CHECK(window_length > 0 && window_length <= length,
                   "expected 0 < win_length <= n_fft, but got win_length={}", window_length);
    MODELRUN_CHECK(!window || window->sizes() == Shape{window_length},
                   "expected a 1D window tensor of size equal to win_length={}, but got window with size {}",
                   window_length, window->sizes());
  }

  bool has_complex_window() const { return window && is_complex(window->dtype()); }
  int64_t window_start() const { return (length - window_length) / 2; }
  /// The window in the middle of a frame. Without one, it is rectangular and made like `signal`.
  Tensor padded_window(const Tensor& signal) const {
    Tensor values = window ? *window : ones({window_length}, signal.dtype(), signal.device());
    if (window_length == length) return values;
    return op<"aten::constant_pad_nd">(values, Shape{window_start(), length - window_length - window_start()});
  }

  int64_t length;
  int64_t hop;
  int64_t window_length;
  std::optional<Tensor> window;
};

Tensor stft(const Tensor& input, int64_t n_fft, MaybeInt hop_length, MaybeInt win_length,
            const std::optional<Tensor>& window, bool center, std::string_view pad_mode, bool normalized,
            MaybeBool onesided, MaybeBool return_complex, MaybeBool align_to_window) {
  const Framing framing(n_fft, hop_length, win_length, window);
  const bool is_real = !is_complex(input.dtype()) && !framing.has_complex_window();
  MODELRUN_CHECK(is_floating(input.dtype()) || is_complex(input.dtype()),
                 "expected a tensor of floating point or complex values");
  MODELRUN_CHECK(input.dim() == 1 || input.dim() == 2, "expected a 1D or 2D tensor");
  MODELRUN_CHECK(return_complex || !is_real, "stft requires the return_complex parameter be given for real inputs");
  MODELRUN_CHECK(is_real || onesided != true, "Cannot have onesided output if window or input is complex");
  MODELRUN_CHECK(!center || !align_to_window, "stft align_to_window should only be set when center = false");

  Tensor signal = input.dim() == 1 ? input.unsqueeze(0) : input;
  const int64_t margin = center ? n_fft / 2 : (align_to_window == true ? framing.window_start() : 0);
  if (margin > 0) signal = op<"aten::pad">(signal, Shape{margin, margin}, Value(pad_mode));
  MODELRUN_CHECK(n_fft <= signal.size(1), "expected 0 < n_fft <= {}, but got n_fft={}", signal.size(1), n_fft);
  Tensor frames = op<"aten::unfold">(signal, 1, n_fft, framing.hop);
  if (window || framing.window_length < n_fft) frames = frames * framing.padded_window(input);

  const Value norm = normalized ? Value("ortho") : Value();
  Tensor spectrum = onesided.value_or(is_real) ? op<"aten::fft_rfft">(frames, std::nullopt, -1, norm)
                                               : op<"aten::fft_fft">(frames, std::nullopt, -1, norm);
  spectrum = input.dim() == 1 ? spectrum.squeeze(0).transpose(0, 1) : spectrum.transpose(1, 2);
  return return_complex.value_or(true) ? spectrum : op<"aten::view_as_real">(spectrum);
}

/// Sums [batch, frames, frame length] into [batch, samples].
Tensor overlap_add(const Tensor& frames, int64_t hop) {
  const int64_t samples = checked_add(frames.size(2), checked_mul(hop, frames.size(1) - 1));
  return op<"aten::col2im">(frames.transpose(1, 2), Shape{1, samples}, Shape{1, frames.size(2)}, Shape{1, 1},
                            Shape{0, 0}, Shape{1, hop})
      .reshape({frames.size(0), samples});
}

Tensor istft(const Tensor& input, int64_t n_fft, MaybeInt hop_length, MaybeInt win_length,
             const std::optional<Tensor>& window, bool center, bool normalized, MaybeBool onesided, MaybeInt length,
             bool return_complex) {
  const Framing framing(n_fft, hop_length, win_length, window);
  MODELRUN_CHECK(is_complex(input.dtype()), "istft requires a complex-valued input tensor");
  MODELRUN_CHECK((input.dim() == 2 || input.dim() == 3) && input.numel() > 0,
                 "expected a non-empty 2D or 3D tensor, but got {}", input.sizes());
  MODELRUN_CHECK(framing.hop <= framing.window_length, "expected 0 < hop_length <= win_length");
  const bool one_sided = onesided.value_or(input.size(-2) != n_fft);
  MODELRUN_CHECK(input.size(-2) == (one_sided ? n_fft / 2 + 1 : n_fft),
                 "the frequency dimension of the input {} does not match n_fft={}", input.sizes(), n_fft);
  MODELRUN_CHECK(return_complex ? !one_sided : !framing.has_complex_window(),
                 "a complex result needs a two-sided input, and a complex window needs a complex result");
  MODELRUN_CHECK(length.value_or(1) > 0, "expected a positive length, but got {}", *length);

  const Tensor spectra = (input.dim() == 2 ? input.unsqueeze(0) : input).transpose(1, 2);
  const Value norm = normalized ? Value("ortho") : Value();
  const Tensor frames =
      return_complex ? op<"aten::fft_ifft">(spectra, n_fft, -1, norm) : op<"aten::fft_irfft">(spectra, n_fft, -1, norm);
  const Tensor weights = framing.padded_window(frames);
  const Tensor sums = overlap_add(frames * weights, framing.hop);
  const Tensor envelope = overlap_add((weights * weights).expand({1, frames.size(1), n_fft}), framing.hop);

  const int64_t margin = center ? n_fft / 2 : 0;
  const int64_t wanted = length.value_or(sums.size(1) - 2 * margin);
  const int64_t available = std::min(wanted, sums.size(1) - margin);
  const Tensor divisor = envelope.narrow(1, margin, available);
  constexpr double kMinEnvelope = 1e-11;
  MODELRUN_CHECK(!(op<"aten::min">(op<"aten::abs">(divisor)).item<double>() < kMinEnvelope),
                 "window overlap add min: the windows leave a gap, so the signal cannot be recovered");
  Tensor signal = sums.narrow(1, margin, available) / divisor;
  if (available < wanted) signal = op<"aten::constant_pad_nd">(signal, Shape{0, wanted - available});
  return input.dim() == 2 ? signal.squeeze(0) : signal;
}

}  // namespace

MODELRUN_BUILTIN_OPERATORS() {
  constexpr std::string_view kFraming =
      "Tensor self, int n_fft, int? hop_length=None, int? win_length=None, Tensor? window=None";
  constexpr std::string_view kSpectrum =
      "bool normalized=False, bool? onesided=None, bool? return_complex=None, bool? align_to_window=None";
  register_op(fmt::format("aten::stft.center({}, bool center=True, str pad_mode=\"reflect\", {}) -> Tensor", kFraming,
                          kSpectrum),
              stft, kAnyDevice);
  register_op(
      fmt::format("aten::stft({}, {}) -> Tensor", kFraming, kSpectrum),
      [](const Tensor& input, int64_t n_fft, MaybeInt hop, MaybeInt window_length, const std::optional<Tensor>& window,
         bool normalized, MaybeBool onesided, MaybeBool return_complex, MaybeBool align_to_window) {
        return stft(input, n_fft, hop, window_length, window, false, "constant", normalized, onesided, return_complex,
                    align_to_window);
      },
      kAnyDevice);
  register_op(fmt::format("aten::istft({}, bool center=True, bool normalized=False, bool? onesided=None, "
                          "int? length=None, bool return_complex=False) -> Tensor",
                          kFraming),
              istft, kAnyDevice);
}

}  // namespace modelrun
