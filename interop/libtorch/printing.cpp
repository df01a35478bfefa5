// Tensors and values as libtorch prints them, so that a program's output stays the same to the character.

#include <fmt/ranges.h>
#include <modelrun/libtorch/containers.h>

#include <cmath>
#include <iomanip>
#include <iostream>

namespace at {
namespace {

constexpr int64_t kLineWidth = 80;

/// One notation, width and common factor for a run of numbers.
class NumberStyle {
 public:
  explicit NumberStyle(std::span<const double> numbers) {
    bool are_whole = true;
    double smallest = INFINITY;
    double largest = 0;
    for (const double number : numbers) {
      if (!std::isfinite(number)) continue;
      are_whole &= number == std::ceil(number);
      smallest = std::min(smallest, std::abs(number));
      largest = std::max(largest, std::abs(number));
    }
    const int fewest = whole_digits(smallest);
    const int most = whole_digits(largest);
    if (are_whole ? most > 9 : most - fewest > 4) {
      notation_ = "{:>{}.4e}";
      width_ = !are_whole && std::max(std::abs(most), std::abs(fewest)) > 99 ? 12 : 11;
    } else if (are_whole) {
      notation_ = "{:>{}g}";
      width_ = most + 1;
    } else if (most > 5 || most < 0) {
      factor_ = std::pow(10.0, most - 1);
    } else {
      width_ = std::max(most, 1) + 6;
    }
  }

  int64_t width() const { return width_; }
  bool has_factor() const { return factor_ != 1; }
  std::string factor_line() const { return has_factor() ? fmt::format("{} *\n", factor_) : ""; }
  std::string format(double number) const { return fmt::format(fmt::runtime(notation_), number / factor_, width_); }

 private:
  /// Before the point. Not positive for a number below 1.
  static int whole_digits(double size) {
    return size == 0 || std::isinf(size) ? 1 : static_cast<int>(std::floor(std::log10(size))) + 1;
  }

  std::string_view notation_ = "{:>{}.4f}";
  int width_ = 7;
  double factor_ = 1;
};

std::string column_text(std::span<const double> numbers) {
  const NumberStyle style(numbers);
  std::string text = style.factor_line();
  for (const double number : numbers) text += style.format(number) + '\n';
  return text;
}

/// Columns that do not fit on a line follow in further blocks.
std::string matrix_text(std::span<const double> numbers, int64_t columns, int64_t line_width, std::string_view indent) {
  const NumberStyle style(numbers);
  const int64_t per_block = std::max<int64_t>((line_width - std::ssize(indent)) / (style.width() + 1), 1);
  std::string text;
  for (int64_t first = 0; first < columns; first += per_block) {
    const int64_t end = std::min(first + per_block, columns);
    if (first > 0) text += '\n';
    if (per_block < columns) text += fmt::format("Columns {} to {}{}", first + 1, end, indent);
    if (style.has_factor()) text += fmt::format("{}{}", style.factor_line(), indent);
    for (int64_t row = 0; row * columns < std::ssize(numbers); ++row) {
      if (row > 0) text += fmt::format("{}{}", indent, style.has_factor() ? " " : "");
      for (int64_t column = first; column < end; ++column)
        text += style.format(numbers[row * columns + column]) + (column + 1 < end ? ' ' : '\n');
    }
  }
  return text;
}

std::string matrices_text(std::span<const double> numbers, IntArrayRef sizes, int64_t line_width) {
  const size_t outer_dims = sizes.size() - 2;
  const int64_t count = sizes[outer_dims] * sizes.back();
  std::string text;
  for (int64_t matrix = 0; matrix * count < std::ssize(numbers); ++matrix) {
    std::string position = ".,.";
    int64_t rest = matrix;
    for (size_t dim = outer_dims; dim-- > 0; rest /= sizes[dim])
      position.insert(0, fmt::format("{},", rest % sizes[dim] + 1));
    text += fmt::format("{}({}) = \n", matrix > 0 ? "\n" : "", position);
    text += matrix_text(numbers.subspan(matrix * count, count), sizes.back(), line_width, " ");
  }
  return text;
}

std::string tensor_text(const Tensor& tensor, int64_t line_width) {
  if (!tensor.defined()) return "[ Tensor (undefined) ]";
  const std::vector<double> numbers =
      modelrun::libtorch::translated([&] { return tensor.native().detach().to_vector<double>(); });
  std::string text;
  if (tensor.dim() == 0) {
    text = fmt::format("{}\n", numbers[0]);
  } else if (tensor.dim() == 1 || numbers.empty()) {
    text = column_text(numbers);
  } else if (tensor.dim() == 2) {
    text = matrix_text(numbers, tensor.size(1), line_width, "");
  } else {
    text = matrices_text(numbers, tensor.sizes(), line_width);
  }
  return fmt::format("{}[ {}{{{}}} ]", text, tensor.toString(), fmt::join(tensor.sizes(), ","));
}

}  // namespace

std::ostream& operator<<(std::ostream& stream, const Tensor& tensor) {
  const std::string text = tensor_text(tensor, kLineWidth);
  return stream.write(text.data(), std::ssize(text));
}

void print(const Tensor& tensor, int64_t line_width) { std::cout << tensor_text(tensor, line_width); }

}  // namespace at

namespace c10 {
namespace {

std::ostream& print_items(std::ostream& stream, ArrayRef<IValue> items, const char* open, const char* close) {
  stream << open;
  for (size_t index = 0; index < items.size(); ++index) stream << (index > 0 ? ", " : "") << items[index];
  return stream << close;
}

std::ostream& print_double(std::ostream& stream, double number) {
  if (std::abs(number) < 0x1p63 && number == std::trunc(number)) return stream << static_cast<int64_t>(number) << '.';
  const std::streamsize previous = stream.precision(std::numeric_limits<double>::max_digits10);
  return stream << number << std::setprecision(static_cast<int>(previous));
}

}  // namespace

std::ostream& operator<<(std::ostream& stream, const IValue& value) {
  if (value.isTensor()) return stream << value.toTensor();
  if (value.isInt()) return stream << value.toInt();
  if (value.isDouble()) return print_double(stream, value.toDouble());
  if (value.isString()) return stream << value.toStringRef();
  if (value.isDevice()) return stream << value.toDevice();
  if (value.isList()) return print_items(stream, value.toListRef(), "[", "]");
  if (value.isComplexDouble()) {
    const std::complex<double> number = value.toComplexDouble();
    print_double(stream, number.real()) << (number.imag() >= 0 ? "+" : "-");
    return print_double(stream, std::abs(number.imag())) << 'j';
  }
  if (value.isTuple()) {
    const ivalue::TupleElements& items = value.toTupleRef().elements();
    return print_items(stream, items, "(", items.size() == 1 ? ",)" : ")");
  }
  if (!value.isGenericDict()) return stream << value.native().repr();
  stream << '{';
  const char* separator = "";
  for (const auto& entry : value.toGenericDict())
    stream << std::exchange(separator, ", ") << entry.key() << ": " << entry.value();
  return stream << '}';
}

}  // namespace c10
