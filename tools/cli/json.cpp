#include "json.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "nesting.h"
#include "terminal.h"

namespace modelrun::cli {
namespace {

Value from_json(const nlohmann::ordered_json& json, size_t depth) {
  check_depth(depth);
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_number_unsigned() && json.get<uint64_t>() > INT64_MAX) fail("{} is too large for an int", json.dump());
  if (json.is_number_integer()) return json.get<int64_t>();
  if (json.is_number()) return json.get<double>();
  if (json.is_string()) return json.get<std::string>();
  if (json.is_null()) return {};
  Value container = json.is_array() ? Value::list() : Value::dict();
  for (auto item = json.begin(); item != json.end(); ++item) {
    if (json.is_array()) {
      container.to_list().items.push_back(from_json(*item, depth + 1));
    } else {
      container.to_dict().set(item.key(), from_json(*item, depth + 1));
    }
  }
  return container;
}

/// Appends as it goes: a document tree of a large tensor would take many times the memory of its text.
class JsonWriter {
 public:
  std::string text;

  void write(const Value& value, size_t depth) {
    check_depth(depth);
    if (value.is_none()) {
      text += "null";
    } else if (value.is_bool()) {
      text += value.to_bool() ? "true" : "false";
    } else if (value.is_int()) {
      text += std::to_string(value.to_int());
    } else if (value.is_double()) {
      write_number(value.to_double());
    } else if (value.is_complex()) {
      write(Value::list({value.to_complex().real(), value.to_complex().imag()}), depth);
    } else if (value.is_tensor()) {
      write_tensor(value.to_tensor());
    } else if (is_container(value)) {
      write_container(value, depth);
    } else {
      write_string(name_of(value));
    }
  }

 private:
  void write_string(const std::string& string) {
    text += nlohmann::ordered_json(string).dump(-1, ' ', true, nlohmann::ordered_json::error_handler_t::replace);
  }

  void write_number(double number) {
    if (std::isnan(number)) {
      write_string("nan");
    } else if (std::isinf(number)) {
      write_string(number > 0 ? "inf" : "-inf");
    } else {
      text += Scalar(number).str();
    }
  }

  void write_container(const Value& value, size_t depth) {
    const bool named = has_named_items(value);
    text += named ? '{' : '[';
    const char* separator = "";
    for (const auto& [key, item] : items_of(value)) {
      text += std::exchange(separator, ", ");
      if (named) {
        write_string(name_of(key));
        text += ": ";
      }
      write(item, depth + 1);
    }
    text += named ? '}' : ']';
  }

  void write_tensor(const Tensor& tensor) {
    text += fmt::format(R"({{"dtype": "{}", "shape": {}, "data": )", dtype_name(tensor.dtype()), tensor.sizes().str());
    if (tensor.numel() == 0) {
      text += "[]";
    } else {
      write_elements(tensor.to(Device()).contiguous());
    }
    text += '}';
  }

  void write_elements(const Tensor& tensor) {
    if (tensor.dim() == 0) return write(tensor.item(), 0);
    text += '[';
    for (int64_t index = 0; index < tensor.size(0); ++index) {
      if (index > 0) text += ", ";
      write_elements(tensor.select(0, index));
    }
    text += ']';
  }
};

}  // namespace

std::optional<Value> parse_json(std::string_view text) {
  const auto json = nlohmann::ordered_json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (json.is_discarded()) return std::nullopt;
  return from_json(json, 0);
}

std::string to_json(const Value& value) {
  JsonWriter writer;
  writer.write(value, 0);
  return std::move(writer.text);
}

void print_json(const Value& value) { print(to_json(value) + '\n'); }

}  // namespace modelrun::cli
