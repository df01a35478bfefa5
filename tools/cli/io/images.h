#pragma once

#include <modelrun/tensor.h>

namespace modelrun::cli {

/// Whether a file that begins with `signature` is a JPEG or a PNG.
bool is_image(std::string_view signature);

/// Red, green and blue as uint8 [height, width, 3], turned upright as its EXIF data says. Alpha and colour profiles are
/// left out, as Pillow's convert("RGB") leaves them, and 16-bit samples keep their upper byte.
Tensor read_image(const std::string& path);

}  // namespace modelrun::cli
