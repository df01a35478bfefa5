#pragma once

#include "io/nesting.h"

namespace modelrun::cli {

/// A classifier's best classes, for each row of the output called "logits", or else of the first floating-point one.
/// Each row is ranked as it is printed, so that many rows take no more memory than one.
class Ranking {
 public:
  /// `labels` may be empty.
  Ranking(const std::vector<Leaf>& outputs, int64_t count, std::vector<std::string> labels);

  void print_text() const;
  /// For each row, an array of {"index", "label", "score", "probability"}.
  void print_json() const;

 private:
  Value rank_row(int64_t row) const;

  /// Rows by classes.
  Tensor scores_;
  int64_t count_;
  std::vector<std::string> labels_;
};

}  // namespace modelrun::cli
