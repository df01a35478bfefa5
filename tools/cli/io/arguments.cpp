#include "io/arguments.h"

#include <algorithm>

#include "display/text.h"
#include "io/json.h"
#include "io/nesting.h"

namespace modelrun::cli {
namespace {

bool is_text_type(const Type& type) {
  return type.kind() == TypeKind::Optional ? is_text_type(type.elements()[0]) : type.kind() == TypeKind::String;
}

Value parse_argument(const std::string& text, const Type& type) {
  const std::optional<Value> json = parse_json(text);
  if (is_text_type(type)) return json && type.accepts(*json) ? *json : Value(text);
  if (json) return *json;
  // Python's spellings, where a string would not do.
  if (!type.accepts(text)) {
    if (text == "True" || text == "False") return text == "True";
    if (text == "None") return {};
    char* end = nullptr;
    const double number = std::strtod(text.c_str(), &end);
    if (!text.empty() && *end == '\0') return number;
  }
  return text;
}

/// Takes an image as it was decoded, and gives a batch of one for the other methods.
constexpr std::string_view kPreprocess = "preprocess";

bool prepares_images(const Module& module, const Function& method) {
  return method.schema.name != kPreprocess && std::ranges::count(module.method_names(), kPreprocess) > 0;
}

void check_takes_pixels(const Function& method, const std::string& path) {
  const auto takes_pixels = [](const InputRule& rule) {
    return rule.kind == InputRule::Kind::Tensor && rule.sizes.size() == 3 && rule.dtype == DType::UInt8;
  };
  if (method.input_rules.empty() || std::ranges::any_of(method.input_rules, takes_pixels)) return;
  fail(
      "'{}' is an image, but {}() takes no uint8 [height, width, 3], and the model has no method '{}' to resize and "
      "normalise it; modelrun-convert --pretrained makes packages that have one",
      path, method.schema.name, kPreprocess);
}

}  // namespace

std::optional<int64_t> unnamed_position(std::string_view name) {
  constexpr std::string_view kPrefix = "arr_";
  return name.starts_with(kPrefix) ? parse_integer(name.substr(kPrefix.size())) : std::nullopt;
}

ArgumentCollector::ArgumentCollector(const Module& module, const Function& method, const Options& options)
    : module_(module), method_(method), values_(method.schema.arguments.size()) {
  for (const std::string& text : options.arguments) add_argument(text);
  for (const std::string& text : options.inputs) add_input(text);
  place_unnamed();
}

ArgumentCollector::Target ArgumentCollector::find(const std::string& name) const {
  std::vector<std::string> names;
  for (size_t index = 1; index < values_.size(); ++index) names.push_back(method_.schema.arguments[index].name);
  if (const auto exact = std::ranges::find(names, name); exact != names.end()) {
    return {static_cast<size_t>(exact - names.begin()) + 1};
  }
  for (size_t index = 0; index < names.size(); ++index) {
    if (name.starts_with(names[index] + ".")) return {index + 1, split(name.substr(names[index].size() + 1), '.')};
  }
  fail("{}() has no argument '{}' (it takes {}){}", method_.schema.name, name, names.empty() ? "none" : join(names),
       did_you_mean(name, names));
}

void ArgumentCollector::set(size_t index, const std::vector<std::string>& path, const Value& value) {
  const auto refuse_second_value = [&] {
    fail("argument '{}' is given more than once", item_name(method_, index, {path.begin(), path.end()}));
  };
  if (path.empty()) {
    if (has(index)) refuse_second_value();
    values_[index].emplace(value);
    return;
  }
  check_depth(path.size());
  if (!has(index)) values_[index].emplace(Value::dict());
  Value container = *values_[index];
  for (const std::string& key : path) {
    const bool is_last = &key == &path.back();
    if (!container.is_dict() || (is_last && container.to_dict().find(key) != nullptr)) refuse_second_value();
    Dict& dict = container.to_dict();
    if (dict.find(key) == nullptr) dict.set(key, is_last ? value : Value::dict());
    container = dict.at(key);
  }
}

void ArgumentCollector::add_argument(const std::string& text) {
  const size_t equals = text.find('=');
  const Target target = find(text.substr(0, equals));
  const Type type = target.path.empty() ? method_.schema.arguments[target.index].type : Type();
  set(target.index, target.path, parse_argument(text.substr(equals + 1), type));
}

void ArgumentCollector::add_input(const std::string& text) {
  // A path may itself hold an equals sign, as in "lr=0.1/x.npy".
  std::error_code ignored;
  const size_t equals = text.find('=');
  const bool is_named =
      equals != std::string::npos && equals < text.find('/') && !std::filesystem::exists(text, ignored);
  const std::optional<Target> target = is_named ? std::optional(find(text.substr(0, equals))) : std::nullopt;
  const std::string path = is_named ? text.substr(equals + 1) : text;

  const auto [kind, arrays] = files_.open(path);
  if (kind != InputContents::Kind::Archive) {
    const bool is_prepared = kind == InputContents::Kind::Image && prepares_images(module_, method_);
    const Tensor tensor = is_prepared ? prepare_image(arrays[0].second) : arrays[0].second;
    if (kind == InputContents::Kind::Image && !is_prepared) check_takes_pixels(method_, path);
    if (target) return set(target->index, target->path, tensor);
    if (!is_prepared || images_.empty()) unnamed_.emplace_back(tensor);
    if (is_prepared && images_.empty()) images_place_ = unnamed_.size() - 1;
    if (is_prepared) images_.emplace_back(tensor);
    return;
  }
  if (target && arrays.size() == 1 && method_.schema.arguments[target->index].type.accepts(arrays[0].second)) {
    return set(target->index, target->path, arrays[0].second);
  }
  std::multimap<int64_t, Tensor> in_order;
  for (const auto& [name, tensor] : arrays) {
    const std::optional<int64_t> position = unnamed_position(name);
    if (position && !target) {
      in_order.emplace(*position, tensor);
      continue;
    }
    Target item = target ? *target : find(name);
    if (target) item.path.push_back(position ? std::to_string(*position) : name);
    set(item.index, item.path, tensor);
  }
  for (const auto& [position, tensor] : in_order) unnamed_.emplace_back(tensor);
}

Tensor ArgumentCollector::prepare_image(const Tensor& pixels) const {
  return module_.run_method(kPreprocess, {pixels.to(module_.device())}).to_tensor();
}

void ArgumentCollector::place_unnamed() {
  if (images_.size() > 1) unnamed_[images_place_] = call_op("aten::cat", {Value::list(std::move(images_))});
  auto next = unnamed_.begin();
  for (size_t index = 1; index < values_.size() && next != unnamed_.end(); ++index) {
    if (!has(index)) values_[index].emplace(*next++);
  }
  unnamed_.erase(unnamed_.begin(), next);
}

Arguments ArgumentCollector::finish(const RowChoice& choose_rows) {
  Arguments arguments;
  for (size_t index = 1; index < values_.size(); ++index) {
    if (!has(index)) continue;
    const Argument& declared = method_.schema.arguments[index];
    Value value = convert_argument(module_, method_, index, *values_[index], {files_, choose_rows});
    const bool follows_on = arguments.positional.size() + 1 == index;
    if (follows_on && (!declared.keyword_only || !unnamed_.empty())) {
      arguments.positional.push_back(std::move(value));
    } else {
      arguments.named.emplace_back(declared.name, std::move(value));
    }
  }
  // The call reports the surplus, in the words that it uses for any caller.
  arguments.positional.insert(arguments.positional.end(), unnamed_.begin(), unnamed_.end());
  return arguments;
}

}  // namespace modelrun::cli
