#include "core/value/value_repr.h"

#include <modelrun/containers.h>

#include "core/base/check.h"

namespace modelrun {
namespace {

/// Past these, a container prints as "...". They bound the text of values that contain or repeat themselves.
constexpr int kMaxReprDepth = 32;
constexpr size_t kMaxReprLength = size_t{16} << 20U;

void append_quoted(std::string& out, std::string_view text) {
  const char quote = text.find('\'') != std::string::npos && text.find('"') == std::string::npos ? '"' : '\'';
  out += quote;
  for (const char character : text) {
    const auto code = static_cast<unsigned char>(character);
    if (const size_t named = std::string_view("\n\r\t\\").find(character); named != std::string_view::npos) {
      out += {'\\', "nrt\\"[named]};
    } else if (character == quote) {
      out += {'\\', quote};
    } else if (code < 0x20 || code == 0x7f) {
      out += fmt::format("\\x{:02x}", code);
    } else {
      out += character;
    }
  }
  out += quote;
}

void append_repr(std::string& out, const Value& value, int depth, size_t length);

void append_items(std::string& out, std::span<const Value> items, const std::vector<std::string>& fields, int depth,
                  size_t length) {
  for (size_t index = 0; index < items.size(); ++index) {
    if (index > 0) out += ", ";
    if (out.size() > length) return void(out += "...");
    if (index < fields.size()) out += fields[index] + "=";
    append_repr(out, items[index], depth + 1, length);
  }
}

std::string_view last_component(std::string_view name) { return name.substr(name.rfind('.') + 1); }

void append_container(std::string& out, const Value& value, int depth, size_t length) {
  if (depth > kMaxReprDepth || out.size() > length) {
    out += "...";
  } else if (value.is_list()) {
    out += '[';
    append_items(out, value.items(), {}, depth, length);
    out += ']';
  } else if (value.is_tuple()) {
    const Type& type = value.to_tuple().type;
    out += fmt::format("{}(", last_component(type.name()));
    append_items(out, value.items(), type.fields(), depth, length);
    out += value.items().size() == 1 && type.fields().empty() ? ",)" : ")";
  } else if (value.is_dict()) {
    out += '{';
    std::string_view separator;
    for (const auto& [key, item] : value.to_dict().entries()) {
      out += std::exchange(separator, ", ");
      if (out.size() > length) return void(out += "...}");
      append_repr(out, key, depth + 1, length);
      out += ": ";
      append_repr(out, item, depth + 1, length);
    }
    out += '}';
  } else if (Object& object = value.to_object(); object.type->kind == Class::Kind::Enum) {
    out += fmt::format("<{}.{}: ", last_component(object.type->name), object.attribute("name").to_string());
    append_repr(out, object.attribute("value"), depth + 1, length);
    out += '>';
  } else {
    out += fmt::format("<{} object>", object.type->name);
  }
}

void append_repr(std::string& out, const Value& value, int depth, size_t length) {
  if (value.is_none()) {
    out += "None";
  } else if (value.is_scalar()) {
    out += value.to_scalar().str();
  } else if (value.is_device()) {
    out += value.to_device().str();
  } else if (value.is_tensor()) {
    const Tensor& tensor = value.to_tensor();
    out += fmt::format("{}{}", tensor.dtype(), tensor.sizes());
    if (!tensor.device().is_cpu()) out += fmt::format(" on {}", tensor.device());
  } else if (value.is_string()) {
    append_quoted(out, std::string_view(value.to_string()).substr(0, length));
    if (value.to_string().size() > length) out += "...";
  } else if (value.is_function() || value.is_opaque()) {
    out += value.is_function() ? "<function>" : "<opaque>";
  } else {
    append_container(out, value, depth, length);
  }
}

}  // namespace

std::string abridged_repr(const Value& value, size_t length) {
  std::string out;
  append_repr(out, value, 0, length);
  return out;
}

std::string Value::repr() const { return abridged_repr(*this, kMaxReprLength); }

}  // namespace modelrun
