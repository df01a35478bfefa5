#include "display/ranking.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "display/terminal.h"
#include "io/json.h"

namespace modelrun::cli {
namespace {

std::vector<std::string> parse_labels(const std::string& text) {
  std::optional<Value> json = parse_json(text);
  std::vector<std::string> labels;
  if (json && json->is_list()) {
    for (const Value& item : json->items()) labels.push_back(name_of(item));
  } else if (json && json->is_dict()) {
    const Value* nested = json->to_dict().find("id2label");
    const Dict& names = (nested != nullptr ? *nested : *json).to_dict();
    while (labels.size() < names.size()) {
      const Value* name = names.find(std::to_string(labels.size()));
      if (name == nullptr) fail("the labels have no name for class {}", labels.size());
      labels.push_back(name_of(*name));
    }
  } else {
    labels = split(text, '\n');
    for (std::string& label : labels) label.erase(label.find_last_not_of("\r ") + 1);
    while (!labels.empty() && labels.back().empty()) labels.pop_back();
  }
  if (labels.empty()) fail("the list of labels is empty");
  return labels;
}

/// As rows by classes.
Tensor find_scores(const std::vector<Leaf>& outputs) {
  const Leaf* chosen = nullptr;
  for (const Leaf& output : outputs) {
    const bool has_scores = output.value.is_tensor() && is_floating(output.value.to_tensor().dtype());
    if (has_scores && (chosen == nullptr || output.name == "logits")) chosen = &output;
  }
  if (chosen == nullptr) fail("--top needs an output of floating-point scores");
  Shape sizes = chosen->value.to_tensor().sizes();
  while (sizes.size() > 2 && sizes.back() == 1) sizes.pop_back();
  if (sizes.size() == 1) sizes.insert_at(0, 1);
  if (sizes.size() != 2 || sizes[1] == 0) {
    fail("--top needs scores of shape [classes] or [rows, classes], but '{}' is {}", chosen->name,
         chosen->value.repr());
  }
  return chosen->value.to_tensor().reshape(sizes);
}

/// The scores themselves if the model ends in a softmax, and otherwise their softmax.
std::vector<double> probabilities_of(std::vector<double> scores, DType dtype) {
  const auto sum = [&] { return std::accumulate(scores.begin(), scores.end(), 0.0); };
  const auto [least, most] = std::ranges::minmax(scores);
  if (least >= 0 && std::abs(sum() - 1) < (is_half(dtype) ? 1e-2 : 1e-4)) return scores;
  for (double& score : scores) score = std::exp(score - most);
  const double total = sum();
  for (double& score : scores) score /= total;
  return scores;
}

Value rank_row(const Tensor& row, int64_t count, const std::vector<std::string>& labels) {
  const std::vector<double> scores = row.to_vector<double>();
  const std::vector<double> probabilities = probabilities_of(scores, row.dtype());
  // As in torch.topk, NaN comes first. Ties go to the lower index.
  const auto order = [&](size_t index) {
    const bool is_number = !std::isnan(scores[index]);
    return std::tuple(is_number, is_number ? -scores[index] : 0, index);
  };
  std::vector<size_t> indices(scores.size());
  std::iota(indices.begin(), indices.end(), 0);
  const auto best = std::span(indices).first(std::min<size_t>(count, indices.size()));
  std::ranges::partial_sort(indices, indices.begin() + std::ssize(best), {}, order);

  ValueList classes;
  for (const size_t index : best) {
    classes.push_back(Value::dict({{"index", index},
                                   {"label", labels.empty() ? Value() : Value(labels[index])},
                                   {"score", scores[index]},
                                   {"probability", probabilities[index]}}));
  }
  return Value::list(std::move(classes));
}

}  // namespace

std::vector<std::string> find_labels(const std::string& path, const Module& module) {
  if (!path.empty()) return parse_labels(read_text(path));
  const auto stored = module.metadata().find("labels");
  return stored != module.metadata().end() ? parse_labels(stored->second) : std::vector<std::string>();
}

Value rank_classes(const std::vector<Leaf>& outputs, int64_t count, const std::vector<std::string>& labels) {
  const Tensor scores = find_scores(outputs);
  if (!labels.empty() && std::ssize(labels) != scores.size(1)) {
    fail("there are {} label(s), but the model scores {} classes", labels.size(), scores.size(1));
  }
  ValueList rows;
  for (int64_t row = 0; row < scores.size(0); ++row) rows.push_back(rank_row(scores.select(0, row), count, labels));
  return Value::list(std::move(rows));
}

void print_ranking(const Value& ranking) {
  const std::span<const Value> rows = ranking.items();
  for (size_t row = 0; row < rows.size(); ++row) {
    std::vector<std::vector<std::string>> table = {{"class", "probability", "score"}};
    for (const Value& item : rows[row].items()) {
      const Dict& entry = item.to_dict();
      table.push_back({entry.at("index").repr(), fmt::format("{:.2f}%", 100 * entry.at("probability").to_double()),
                       fmt::format("{:.4f}", entry.at("score").to_double())});
      if (entry.at("label").is_none()) continue;
      table.back().push_back(entry.at("label").to_string());
      table.front().resize(table.back().size(), "label");
    }
    if (rows.size() > 1) print_line("row {}", row);
    print(format_table(table, ">>><"));
  }
}

}  // namespace modelrun::cli
