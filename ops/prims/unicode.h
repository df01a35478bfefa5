#pragma once

#include <modelrun/ref.h>

#include <string>
#include <string_view>

/// Strings are UTF-8, and are indexed by code point as Python's are. A stray byte joins the character before it.
namespace modelrun::prims {

size_t character_count(std::string_view text);
/// Where character `index` starts, or the size of `text` if there are not that many.
size_t character_offset(std::string_view text, size_t index);
CachedVector<std::string_view> characters(std::string_view text);

char32_t code_point(std::string_view character);

/// As Python's str.isspace().
bool is_space(char32_t code);

}  // namespace modelrun::prims
