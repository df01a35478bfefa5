#include "io/images.h"

#include <modelrun/operator.h>
#include <png.h>
#include <turbojpeg.h>

#include <cstring>

#include "display/text.h"

namespace modelrun::cli {
namespace {

constexpr std::string_view kJpegSignature = "\xff\xd8\xff";
constexpr std::string_view kPngSignature = "\x89PNG\r\n\x1a\n";
constexpr int64_t kMaxPixels = 128'000'000;
/// Real progressive files have about ten, and each is a pass over the whole image.
constexpr int kMaxScans = 500;

struct Decoded {
  Tensor pixels;
  /// From its TIFF header on. Empty if there is none.
  std::string exif;
};

Tensor allocate(int64_t height, int64_t width, int64_t channels) {
  if (height <= 0 || width <= 0) fail("it holds no image");
  if (height * width > kMaxPixels) {
    fail("it has {} by {} pixels, and the limit is {} in all", width, height, format_count(kMaxPixels));
  }
  return empty({height, width, channels}, DType::UInt8);
}

/// Zero beyond the end.
uint32_t number_at(std::string_view bytes, uint64_t offset, size_t width, bool big_endian) {
  uint32_t number = 0;
  for (size_t index = 0; index < width && offset + width <= bytes.size(); ++index) {
    number = number << 8U | static_cast<uint8_t>(bytes[offset + (big_endian ? index : width - 1 - index)]);
  }
  return number;
}

std::string jpeg_exif(std::string_view bytes) {
  constexpr uint32_t kApplication1 = 0xffe1;
  constexpr uint32_t kStartOfScan = 0xffda;
  constexpr std::string_view kLabel("Exif\0\0", 6);
  for (size_t offset = 2; offset + 4 <= bytes.size() && bytes[offset] == '\xff';) {
    const uint32_t marker = number_at(bytes, offset, 2, true);
    const std::string_view segment = bytes.substr(offset + 2, number_at(bytes, offset + 2, 2, true));
    if (marker == kStartOfScan || segment.size() < 2) break;
    if (marker == kApplication1 && segment.substr(2).starts_with(kLabel)) {
      return std::string(segment.substr(2 + kLabel.size()));
    }
    offset += marker == 0xffff ? 1 : 2 + segment.size();
  }
  return "";
}

/// Printers' files hold the inks inverted, so that each colour is a product with black.
Tensor inks_to_colours(const Tensor& inks) {
  Tensor colours = allocate(inks.size(0), inks.size(1), 3);
  const uint8_t* ink = inks.data<const uint8_t>();
  uint8_t* colour = colours.data<uint8_t>();
  for (int64_t index = 0; index < colours.numel(); ++index) {
    const uint8_t* pixel = ink + index / 3 * 4;
    colour[index] = static_cast<uint8_t>((pixel[index % 3] * pixel[3] + 127) / 255);
  }
  return colours;
}

Decoded decode_jpeg(std::string_view bytes) {
  const std::unique_ptr<void, void (*)(tjhandle)> decoder(tj3Init(TJINIT_DECOMPRESS), tj3Destroy);
  if (decoder == nullptr) throw std::bad_alloc();
  bool was_padded = false;
  const auto check = [&](int status) {
    if (status == 0) return;
    // Cameras pad between segments, which loses nothing. Every other warning means invented pixels.
    const std::string_view message = tj3GetErrorStr(decoder.get());
    if (tj3GetErrorCode(decoder.get()) != TJERR_WARNING || message.find("extraneous bytes") == std::string_view::npos) {
      fail("it is a damaged or unsupported JPEG: {}", message);
    }
    was_padded = true;
  };
  const auto* data = reinterpret_cast<const unsigned char*>(bytes.data());
  check(tj3Set(decoder.get(), TJPARAM_SCANLIMIT, kMaxScans));
  check(tj3DecompressHeader(decoder.get(), data, bytes.size()));
  const int space = tj3Get(decoder.get(), TJPARAM_COLORSPACE);
  const bool has_inks = space == TJCS_CMYK || space == TJCS_YCCK;
  const Tensor pixels =
      allocate(tj3Get(decoder.get(), TJPARAM_JPEGHEIGHT), tj3Get(decoder.get(), TJPARAM_JPEGWIDTH), has_inks ? 4 : 3);
  check(tj3Decompress8(decoder.get(), data, bytes.size(), pixels.data<uint8_t>(), 0, has_inks ? TJPF_CMYK : TJPF_RGB));
  // Only the first warning is reported, so padding could hide that the file was cut short.
  const size_t last_scan = bytes.rfind("\xff\xda");
  if (was_padded && bytes.find("\xff\xd9", last_scan) == std::string_view::npos) fail("it is a truncated JPEG");
  return {has_inks ? inks_to_colours(pixels) : pixels, jpeg_exif(bytes)};
}

class PngDecoder {
 public:
  explicit PngDecoder(std::string_view bytes)
      : rest_(bytes),
        png_(png_create_read_struct(PNG_LIBPNG_VER_STRING, this, note_error, [](png_structp, png_const_charp) {})),
        info_(png_create_info_struct(png_)) {}
  PngDecoder(const PngDecoder&) = delete;
  PngDecoder& operator=(const PngDecoder&) = delete;
  ~PngDecoder() { png_destroy_read_struct(&png_, &info_, nullptr); }

  Decoded decode() {
    if (info_ == nullptr) throw std::bad_alloc();
    int passes = 0;
    guarded([&] {
      png_set_read_fn(png_, this, read);
      png_read_info(png_, info_);
      png_set_expand(png_);
      png_set_strip_16(png_);
      png_set_strip_alpha(png_);
      png_set_gray_to_rgb(png_);
      passes = png_set_interlace_handling(png_);
      png_read_update_info(png_, info_);
    });
    const Tensor pixels = allocate(png_get_image_height(png_, info_), png_get_image_width(png_, info_), 3);
    uint8_t* const first = pixels.data<uint8_t>();
    const int64_t height = pixels.size(0);
    const int64_t pitch = 3 * pixels.size(1);
    guarded([&] {
      for (int64_t row = 0; row < passes * height; ++row) png_read_row(png_, first + row % height * pitch, nullptr);
      png_read_end(png_, info_);
    });
    png_uint_32 length = 0;
    png_bytep exif = nullptr;
    const bool has_exif = png_get_eXIf_1(png_, info_, &length, &exif) != 0;
    return {pixels, has_exif ? std::string(reinterpret_cast<const char*>(exif), length) : ""};
  }

 private:
  /// libpng reports a failure by a long jump, so `steps` must hold nothing that has a destructor.
  template <class Steps>
  void guarded(const Steps& steps) {
    if (setjmp(png_jmpbuf(png_)) != 0)
      fail("it is a damaged PNG: {}", error_);  // NOLINT(modernize-avoid-setjmp-longjmp)
    steps();
  }

  static void note_error(png_structp png, png_const_charp message) {
    static_cast<PngDecoder*>(png_get_error_ptr(png))->error_ = message;
    png_longjmp(png, 1);
  }

  static void read(png_structp png, png_bytep out, size_t count) {
    std::string_view& rest = static_cast<PngDecoder*>(png_get_io_ptr(png))->rest_;
    if (count > rest.size()) png_error(png, "the file is truncated");
    std::memcpy(out, rest.data(), count);
    rest.remove_prefix(count);
  }

  std::string_view rest_;
  std::string error_;
  png_structp png_;
  png_infop info_;
};

/// 1 to 8, as TIFF numbers them. Data that makes no sense means 1, which is upright.
uint32_t orientation_in(std::string_view exif) {
  constexpr uint32_t kOrientationTag = 0x112;
  constexpr uint64_t kEntrySize = 12;
  const bool big_endian = exif.starts_with("MM");
  const uint64_t directory = number_at(exif, 4, 4, big_endian);
  for (uint32_t index = 0; index < number_at(exif, directory, 2, big_endian); ++index) {
    const uint64_t entry = directory + 2 + index * kEntrySize;
    if (number_at(exif, entry, 2, big_endian) != kOrientationTag) continue;
    const bool is_long = number_at(exif, entry + 2, 2, big_endian) == 4;
    const uint32_t orientation = number_at(exif, entry + 8, is_long ? 4 : 2, big_endian);
    return orientation >= 1 && orientation <= 8 ? orientation : 1;
  }
  return 1;
}

Tensor turn_upright(Tensor pixels, uint32_t orientation) {
  // Each half of the eight mirrors the columns, then both, then the rows. The second half is also transposed.
  const Shape kMirrored[] = {{}, {1}, {0, 1}, {0}};
  if (orientation > 4) pixels = pixels.transpose(0, 1);
  const Shape& mirrored = kMirrored[(orientation - 1) % 4];
  return (mirrored.empty() ? pixels : call_op("aten::flip", {pixels, mirrored}).to_tensor()).contiguous();
}

}  // namespace

bool is_image(std::string_view signature) {
  return signature.starts_with(kJpegSignature) || signature.starts_with(kPngSignature);
}

Tensor read_image(const std::string& path) {
  const std::string bytes = read_text(path);
  try {
    const Decoded image = bytes.starts_with(kJpegSignature) ? decode_jpeg(bytes) : PngDecoder(bytes).decode();
    return turn_upright(image.pixels, orientation_in(image.exif));
  } catch (const Error& error) {
    fail("cannot read '{}': {}", path, error.what());
  }
}

}  // namespace modelrun::cli
