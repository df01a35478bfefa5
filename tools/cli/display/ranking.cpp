#include "display/ranking.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "display/terminal.h"
#include "io/json.h"

namespace modelrun::cli {
namespace {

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

}  // namespace

Ranking::Ranking(const std::vector<Leaf>& outputs, int64_t count, std::vector<std::string> labels)
    : scores_(find_scores(outputs)), count_(count), labels_(std::move(labels)) {
  if (!labels_.empty() && std::ssize(labels_) != scores_.size(1)) {
    fail("there are {} label(s), but the model scores {} classes", labels_.size(), scores_.size(1));
  }
}

Value Ranking::rank_row(int64_t row) const {
  const std::vector<double> scores = scores_.select(0, row).to_vector<double>();
  const std::vector<double> probabilities = probabilities_of(scores, scores_.dtype());
  // As in torch.topk, NaN comes first. Ties go to the lower index.
  const auto order = [&](size_t index) {
    const bool is_number = !std::isnan(scores[index]);
    return std::tuple(is_number, is_number ? -scores[index] : 0, index);
  };
  std::vector<size_t> indices(scores.size());
  std::iota(indices.begin(), indices.end(), 0);
  const auto best = std::span(indices).first(std::min<size_t>(count_, indices.size()));
  std::ranges::partial_sort(indices, indices.begin() + std::ssize(best), {}, order);

  ValueList classes;
  for (const size_t index : best) {
    classes.push_back(Value::dict({{"index", index},
                                   {"label", labels_.empty() ? Value() : Value(labels_[index])},
                                   {"score", scores[index]},
                                   {"probability", probabilities[index]}}));
  }
  return Value::list(std::move(classes));
}

void Ranking::print_json() const {
  print("[");
  for (int64_t row = 0; row < scores_.size(0); ++row) print((row > 0 ? ", " : "") + to_json(rank_row(row)));
  print("]");
}

void Ranking::print_text() const {
  for (int64_t row = 0; row < scores_.size(0); ++row) {
    const Value classes = rank_row(row);
    std::vector<std::vector<std::string>> table = {{"class", "probability", "score"}};
    for (const Value& item : classes.items()) {
      const Dict& entry = item.to_dict();
      table.push_back({entry.at("index").repr(), fmt::format("{:.2f}%", 100 * entry.at("probability").to_double()),
                       fmt::format("{:.4f}", entry.at("score").to_double())});
      if (entry.at("label").is_none()) continue;
      table.back().push_back(entry.at("label").to_string());
      table.front().resize(table.back().size(), "label");
    }
    print((scores_.size(0) > 1 ? fmt::format("row {}\n", row) : "") + format_table(table, ">>><"));
  }
}

}  // namespace modelrun::cli
