#include "io/json.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "display/terminal.h"
#include "io/nesting.h"

namespace modelrun::cli {
namespace {

/// Builds values as the parser goes. Of the library's own trees, one loses the order of keys and the other takes
/// quadratic time over them.
class ValueBuilder final : public nlohmann::json::json_sax_t {
 public:
  Value result;
  std::string fault;

  bool null() override { return add({}); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(number_integer_t value) override { return add(value); }
  bool number_unsigned(number_unsigned_t value) override {
    return add(value <= INT64_MAX ? Value(value) : Value(static_cast<double>(value)));
  }
  bool number_float(number_float_t value, const string_t& /*text*/) override { return add(value); }
  bool string(string_t& text) override { return add(text); }
  bool binary(binary_t& /*bytes*/) override { return false; }
  bool start_object(size_t /*size*/) override { return open(Value::dict()); }
  bool key(string_t& text) override {
    key_ = text;
    return true;
  }
  bool end_object() override { return close(); }
  bool start_array(size_t /*size*/) override { return open(Value::list()); }
  bool end_array() override { return close(); }
  bool parse_error(size_t /*position*/, const std::string& /*token*/, const nlohmann::json::exception& error) override {
    const std::string_view message = error.what();
    // After the library's own name for the exception, in brackets.
    fault = message.substr(message.find("] ") + 2);
    return false;
  }

 private:
  bool add(const Value& value) {
    if (open_.empty()) {
      result = value;
    } else if (open_.back().is_list()) {
      open_.back().to_list().items.push_back(value);
    } else {
      open_.back().to_dict().set(key_, value);
    }
    return true;
  }
  bool open(const Value& container) {
    check_depth(open_.size());
    add(container);
    open_.push_back(container);
    return true;
  }
  bool close() {
    open_.pop_back();
    return true;
  }

  std::vector<Value> open_;
  std::string key_;
};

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
    text += nlohmann::json(string).dump(-1, ' ', true, nlohmann::json::error_handler_t::replace);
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

std::optional<Value> parse_json(std::string_view text, std::string* fault) {
  ValueBuilder builder;
  if (nlohmann::json::sax_parse(text, &builder)) return builder.result;
  if (fault != nullptr) *fault = builder.fault;
  return std::nullopt;
}

std::string to_json(const Value& value) {
  JsonWriter writer;
  writer.write(value, 0);
  return std::move(writer.text);
}

void print_json(const Value& value) { print(to_json(value) + '\n'); }

}  // namespace modelrun::cli
