#include "display/array_text.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "display/text.h"

namespace modelrun::cli {
namespace {

constexpr int64_t kAbbreviateAbove = 1000;
constexpr int64_t kEdgeItems = 3;
constexpr size_t kLineWidth = 75;
constexpr int kMaxDigits = 8;
/// With enough dimensions, even their edges are too many to show.
constexpr int64_t kMaxShown = 100'000;

constexpr int64_t kGap = -1;

/// The indices that are shown along one dimension, with kGap for the dots.
std::vector<int64_t> shown_indices(int64_t size, bool abbreviate) {
  std::vector<int64_t> indices;
  for (int64_t index = 0; index < size; ++index) {
    if (abbreviate && index == kEdgeItems && size > 2 * kEdgeItems) {
      indices.push_back(kGap);
      index = size - kEdgeItems;
    }
    indices.push_back(index);
  }
  return indices;
}

void collect_shown(const Tensor& tensor, bool abbreviate, std::vector<Scalar>& shown) {
  if (tensor.dim() == 0) return shown.push_back(tensor.item());
  for (const int64_t index : shown_indices(tensor.size(0), abbreviate)) {
    if (index != kGap) collect_shown(tensor.select(0, index), abbreviate, shown);
  }
}

double round_to(double number, DType dtype) {
  return dispatch_floating(dtype, [&]<class T>() { return static_cast<double>(Scalar(number).to<T>()); });
}

/// One notation and one width for a set of floats.
class FloatStyle {
 public:
  FloatStyle(const std::vector<double>& numbers, DType dtype, bool with_plus) : dtype_(dtype), with_plus_(with_plus) {
    double least = INFINITY;
    double most = 0;
    for (const double number : numbers) {
      if (!std::isfinite(number) || number == 0) continue;
      least = std::min(least, std::abs(number));
      most = std::max(most, std::abs(number));
    }
    const double too_large = dtype == DType::Float64 ? 1e8 : dtype == DType::Float32 ? 1e6 : 1e3;
    scientific_ = most > 0 && (most >= too_large || least < round_to(1e-4, dtype) || most / least > 1000);

    for (const double number : numbers) {
      if (!std::isfinite(number)) continue;
      const std::string text = shortest(number);
      const size_t point = text.find('.');
      const size_t exponent = std::min(text.find('e'), text.size());
      whole_width_ = std::max(whole_width_, point);
      fraction_width_ = std::max(fraction_width_, exponent - point - 1);
      exponent_width_ = std::max(exponent_width_, text.size() - exponent);
    }
    for (const double number : numbers) {
      if (!std::isfinite(number)) whole_width_ += std::max(width(), special(number).size()) - width();
    }
  }

  std::string format(double number) const {
    if (!std::isfinite(number)) return fmt::format("{:>{}}", special(number), width());
    std::string text = scientific_ ? with_digits(number, static_cast<int>(fraction_width_)) : shortest(number);
    if (scientific_) {
      const size_t exponent = text.find('e');
      text.insert(exponent + 2, exponent_width_ - std::min(exponent_width_, text.size() - exponent), '0');
    }
    text.insert(0, whole_width_ - std::min(whole_width_, text.find('.')), ' ');
    return fmt::format("{:<{}}", text, width());
  }

 private:
  size_t width() const { return whole_width_ + 1 + fraction_width_ + exponent_width_; }
  std::string sign(bool negative) const { return negative ? "-" : with_plus_ ? "+" : ""; }
  std::string special(double number) const { return sign(number < 0) + (std::isnan(number) ? "nan" : "inf"); }

  std::string with_digits(double number, int digits) const {
    const double size = std::abs(number);
    return sign(std::signbit(number)) +
           (scientific_ ? fmt::format("{:#.{}e}", size, digits) : fmt::format("{:#.{}f}", size, digits));
  }

  /// With the fewest digits that tell the number from its neighbours, or that rounding to kMaxDigits leaves.
  std::string shortest(double number) const {
    const auto read_back = [&](const std::string& text) {
      double parsed = 0;
      std::from_chars(text.data() + (text[0] == '+' ? 1 : 0), text.data() + text.size(), parsed);
      return parsed;
    };
    const double rounded = read_back(with_digits(number, kMaxDigits));
    for (int digits = 0;; ++digits) {
      std::string text = with_digits(number, digits);
      const double parsed = read_back(text);
      if (parsed == rounded || round_to(parsed, dtype_) == number) return text;
    }
  }

  DType dtype_;
  bool with_plus_;
  bool scientific_ = false;
  size_t whole_width_ = 0;
  size_t fraction_width_ = 0;
  size_t exponent_width_ = 0;
};

std::vector<std::string> format_floats(const std::vector<double>& numbers, DType dtype, bool with_plus) {
  const FloatStyle style(numbers, dtype, with_plus);
  std::vector<std::string> words;
  words.reserve(numbers.size());
  for (const double number : numbers) words.push_back(style.format(number));
  return words;
}

/// Words of one width.
std::vector<std::string> format_elements(const std::vector<Scalar>& elements, DType dtype, bool is_scalar) {
  if (is_floating(dtype) || is_complex(dtype)) {
    std::vector<double> real;
    std::vector<double> imaginary;
    for (const Scalar& element : elements) {
      real.push_back(element.to_complex().real());
      imaginary.push_back(element.to_complex().imag());
    }
    if (is_floating(dtype)) return format_floats(real, dtype, false);
    const DType part = dtype == DType::Complex64 ? DType::Float32 : DType::Float64;
    std::vector<std::string> words = format_floats(real, part, false);
    auto word = words.begin();
    for (std::string& text : format_floats(imaginary, part, true)) {
      *word++ += text.insert(text.find_last_not_of(' ') + 1, "j");
    }
    return words;
  }
  std::vector<std::string> words;
  size_t width = dtype == DType::Bool && !is_scalar ? std::string_view("False").size() : 0;
  for (const Scalar& element : elements) width = std::max(width, words.emplace_back(element.str()).size());
  for (std::string& word : words) word.insert(0, width - word.size(), ' ');
  return words;
}

/// Puts the words in brackets and lines.
class Layout {
 public:
  Layout(const Shape& sizes, bool abbreviate, std::vector<std::string> words)
      : sizes_(sizes), abbreviate_(abbreviate), words_(std::move(words)) {}

  std::string text() {
    write(0);
    return text_;
  }

 private:
  void write(size_t dim) {
    if (dim == sizes_.size()) {
      text_ += words_[next_word_++];
      return;
    }
    text_ += '[';
    for (const int64_t index : shown_indices(sizes_[dim], abbreviate_)) {
      if (index != 0) separate(dim, index == kGap ? 3 : words_[next_word_].size());
      if (index == kGap) {
        text_ += "...";
      } else {
        write(dim + 1);
      }
    }
    text_ += ']';
  }

  void separate(size_t dim, size_t next_width) {
    size_t line_breaks = sizes_.size() - dim - 1;
    const size_t column = text_.size() - (text_.rfind('\n') + 1);
    if (line_breaks == 0 && column + 1 + next_width + sizes_.size() > kLineWidth) {
      text_.erase(text_.find_last_not_of(' ') + 1);
      line_breaks = 1;
    }
    text_.append(line_breaks, '\n').append(line_breaks > 0 ? dim + 1 : 1, ' ');
  }

  const Shape& sizes_;
  bool abbreviate_;
  std::vector<std::string> words_;
  size_t next_word_ = 0;
  std::string text_;
};

}  // namespace

std::string format_array(const Tensor& tensor) {
  if (tensor.numel() == 0) return "[]";
  const bool abbreviate = tensor.numel() > kAbbreviateAbove;
  int64_t edges = 1;
  for (const int64_t size : tensor.sizes()) edges *= std::min(size, 2 * kEdgeItems);
  if (edges > kMaxShown) return "[...]";
  std::vector<Scalar> shown;
  collect_shown(tensor.to(Device()), abbreviate, shown);
  return Layout(tensor.sizes(), abbreviate, format_elements(shown, tensor.dtype(), tensor.dim() == 0)).text();
}

}  // namespace modelrun::cli
