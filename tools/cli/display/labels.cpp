#include "display/labels.h"

#include "display/text.h"
#include "io/json.h"
#include "io/nesting.h"

namespace modelrun::cli {
namespace {

using Labels = std::vector<std::string>;

/// A plain list may well begin with "[PAD]" or "{noise}".
bool is_meant_as_json(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  const size_t first = text.find_first_not_of(kSpace);
  if (first == std::string_view::npos || (text[first] != '[' && text[first] != '{')) return false;
  const size_t second = text.find_first_not_of(kSpace, first + 1);
  const std::string_view openings = text[first] == '[' ? "\"'[{" : "\"'0123456789";
  return second == std::string_view::npos || second > text.find('\n', first) ||
         openings.find(text[second]) != std::string_view::npos;
}

std::string label_of(const Value& entry, size_t index) {
  const Value& name = entry.is_list() && !entry.items().empty() ? entry.items().back() : entry;
  if (is_container(name) || name.is_none()) fail("the entry for class {} is no name", index);
  return name_of(name);
}

Labels labels_in_json(const Value& json) {
  Labels labels;
  if (json.is_list()) {
    for (const Value& entry : json.items()) labels.push_back(label_of(entry, labels.size()));
    return labels;
  }
  const Value* nested = json.is_dict() ? json.to_dict().find("id2label") : nullptr;
  const Value& table = nested != nullptr ? *nested : json;
  if (!table.is_dict()) fail("the JSON is neither an array of names nor an object from index to name");
  while (labels.size() < table.to_dict().size()) {
    const Value* entry = table.to_dict().find(std::to_string(labels.size()));
    if (entry == nullptr) fail("there is no name for class {}", labels.size());
    labels.push_back(label_of(*entry, labels.size()));
  }
  return labels;
}

Labels labels_by_line(std::string_view text) {
  Labels labels = split(text, '\n');
  for (std::string& label : labels) label.erase(label.find_last_not_of("\r ") + 1);
  while (!labels.empty() && labels.back().empty()) labels.pop_back();
  return labels;
}

Labels parse_labels(std::string_view text, const std::string& origin) {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  try {
    std::string fault;
    const std::optional<Value> json = parse_json(text, &fault);
    const bool must_be_json = origin.ends_with(".json'") || is_meant_as_json(text);
    if (!json && must_be_json) fail("it is not valid JSON: {}", fault);
    Labels labels = json && (must_be_json || is_container(*json)) ? labels_in_json(*json) : labels_by_line(text);
    if (labels.empty()) fail("the list of labels is empty");
    return labels;
  } catch (const Error& error) {
    fail("cannot read the labels in {}: {}", origin, error.what());
  }
}

}  // namespace

std::vector<std::string> find_labels(const std::string& path, const Module& module) {
  if (!path.empty()) return parse_labels(read_text(path), fmt::format("'{}'", path));
  const auto stored = module.metadata().find("labels");
  return stored != module.metadata().end() ? parse_labels(stored->second, "the model's metadata") : Labels();
}

}  // namespace modelrun::cli
