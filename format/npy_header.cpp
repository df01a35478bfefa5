#include "format/npy_header.h"

#include <algorithm>
#include <charconv>

#include "core/base/check.h"

namespace modelrun::format {
namespace {

struct TypeCode {
  std::string_view code;
  DType dtype;
  bool needs_widening = false;
};

/// The first row for a dtype is the one that is written.
constexpr TypeCode kTypeCodes[] = {
    {"b1", DType::Bool},        {"u1", DType::UInt8},       {"i1", DType::Int8},        {"i2", DType::Int16},
    {"i4", DType::Int32},       {"i8", DType::Int64},       {"f2", DType::Float16},     {"f4", DType::Float32},
    {"f8", DType::Float64},     {"c8", DType::Complex64},   {"c16", DType::Complex128}, {"V2", DType::BFloat16},
    {"u2", DType::Int16, true}, {"u4", DType::Int32, true}, {"u8", DType::Int64, true},
};

/// Reads the subset of Python literals that NumPy writes.
class HeaderParser {
 public:
  explicit HeaderParser(std::string_view text) : rest_(text) {}

  NpyHeader parse() {
    NpyHeader header;
    bool has_dtype = false;
    bool has_order = false;
    bool has_shape = false;
    expect("{");
    while (!accept("}")) {
      const std::string_view key = quoted();
      expect(":");
      if (key == "descr") {
        read_dtype(header);
        has_dtype = true;
      } else if (key == "fortran_order") {
        header.fortran_order = accept("True");
        if (!header.fortran_order) expect("False");
        has_order = true;
      } else {
        MODELRUN_CHECK(key == "shape", "its header has the unknown key '{}'", key);
        header.sizes = shape();
        has_shape = true;
      }
      separator("}");
    }
    MODELRUN_CHECK(has_dtype && has_order && has_shape, "its header lacks 'descr', 'fortran_order' or 'shape'");
    return header;
  }

 private:
  bool peek(std::string_view token) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
    return rest_.starts_with(token);
  }

  bool accept(std::string_view token) {
    if (!peek(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) { MODELRUN_CHECK(accept(token), "its header is malformed: expected {}", token); }

  void separator(std::string_view closing) {
    if (!peek(closing)) expect(",");
  }

  std::string_view quoted() {
    const std::string_view quote = peek("\"") ? "\"" : "'";
    expect(quote);
    const std::string_view text = rest_.substr(0, rest_.find(quote));
    rest_.remove_prefix(text.size());
    expect(quote);
    return text;
  }

  void read_dtype(NpyHeader& header) {
    MODELRUN_CHECK(!peek("["), "it holds a structured array, which is not a tensor");
    const std::string_view description = quoted();
    const bool has_byte_order = description.find_first_of("<>|=") == 0;
    const std::string_view code = description.substr(has_byte_order ? 1 : 0);
    MODELRUN_CHECK(!code.starts_with('O'), "it holds pickled Python objects, which are never loaded");
    const auto* row = std::ranges::find(kTypeCodes, code, &TypeCode::code);
    MODELRUN_CHECK(row != std::end(kTypeCodes), "its dtype '{}' is not one that a tensor can have", description);
    header.dtype = row->dtype;
    header.needs_widening = row->needs_widening;
    header.big_endian = description.starts_with('>');
  }

  Shape shape() {
    Shape sizes;
    expect("(");
    while (!accept(")")) {
      int64_t size = -1;
      const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), size);
      MODELRUN_CHECK(error == std::errc() && size >= 0, "its header is malformed: expected a size");
      MODELRUN_CHECK(sizes.size() < kMaxRank, "it has more than {} dimensions", kMaxRank);
      sizes.push_back(size);
      rest_.remove_prefix(end - rest_.data());
      accept("L");  // Python 2's suffix for a long.
      separator(")");
    }
    return sizes;
  }

  std::string_view rest_;
};

}  // namespace

NpyHeader parse_npy_header(std::string_view text) { return HeaderParser(text).parse(); }

std::string make_npy_preamble(DType dtype, const Shape& sizes) {
  std::string shape;
  for (const int64_t size : sizes) shape += fmt::format("{}{}", shape.empty() ? "" : ", ", size);
  if (sizes.size() == 1) shape += ',';
  std::string dict =
      fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}), }}", element_size(dtype) == 1 ? '|' : '<',
                  std::ranges::find(kTypeCodes, dtype, &TypeCode::dtype)->code, shape);

  // Version 1.0 has a two-byte length, and pads with spaces and a newline so that the elements are aligned.
  constexpr size_t kAlignment = 64;
  const size_t unpadded = kNpyMagic.size() + 4 + dict.size() + 1;
  dict.append(-unpadded % kAlignment, ' ');
  dict += '\n';
  const char version_and_length[] = {1, 0, static_cast<char>(dict.size() & 0xffU),
                                     static_cast<char>(dict.size() >> 8U)};
  return std::string(kNpyMagic).append(version_and_length, sizeof(version_and_length)).append(dict);
}

}  // namespace modelrun::format
