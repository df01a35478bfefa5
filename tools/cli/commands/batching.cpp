#include "commands/batching.h"

#include <algorithm>

#include "display/terminal.h"
#include "io/nesting.h"

namespace modelrun::cli {
namespace {

/// Decides which tensors hold rows of the batch.
class Splitter {
 public:
  Splitter(ArgumentCollector& arguments, int64_t batch_size) : arguments_(arguments), batch_size_(batch_size) {
    // An empty batch shows how many rows there are, and whatever is wrong with the arguments' types.
    batch(0, 0);
    if (!rows_) fail("--batch-size needs an input whose first size is dynamic, or is fixed at {}", batch_size);
  }

  int64_t rows() const { return rows_.value_or(0); }
  /// Each must follow on from the last.
  Arguments batch(int64_t start, int64_t length) {
    return arguments_.finish([&](const Shape& sizes, const InputRule* rule) -> std::optional<Rows> {
      const bool is_fixed = rule != nullptr && !rule->sizes.empty() && !rule->sizes[0].symbol;
      if (sizes.empty() || (is_fixed && rule->sizes[0].offset != batch_size_)) return std::nullopt;
      if (!rows_) rows_ = sizes[0];
      return sizes[0] == rows_ ? std::optional(Rows{start, length}) : std::nullopt;
    });
  }

 private:
  ArgumentCollector& arguments_;
  int64_t batch_size_;
  std::optional<int64_t> rows_;
};

void check_has_rows(const std::vector<Leaf>& leaves, int64_t rows) {
  for (const auto& [name, value] : leaves) {
    if (value.is_none() || (value.is_tensor() && value.to_tensor().dim() > 0 && value.to_tensor().size(0) == rows)) {
      continue;
    }
    fail("--batch-size joins outputs along their first dimension, but a batch of {} gave {} for '{}'", rows,
         value.repr(), name);
  }
}

void copy_rows(const std::vector<Leaf>& batch, const std::vector<Leaf>& joined, int64_t start) {
  const auto same_kind = [](const Leaf& a, const Leaf& b) {
    return a.name == b.name && a.value.kind() == b.value.kind();
  };
  if (!std::ranges::equal(batch, joined, same_kind)) fail("the batches gave different sets of outputs");
  for (size_t index = 0; index < batch.size(); ++index) {
    if (batch[index].value.is_none()) continue;
    const Tensor& source = batch[index].value.to_tensor();
    const Tensor target = joined[index].value.to_tensor().narrow(0, start, source.size(0));
    if (source.sizes() != target.sizes() || source.dtype() != target.dtype()) {
      fail("output '{}' cannot be joined: a batch gave {} where {} would fit the first", batch[index].name,
           Value(source).repr(), Value(target).repr());
    }
    target.copy_(source);
  }
}

}  // namespace

Value call_in_batches(const Session& session, ArgumentCollector& arguments, int64_t batch_size) {
  Splitter splitter(arguments, batch_size);
  const int64_t rows = splitter.rows();
  if (rows <= batch_size) return session.call(splitter.batch(0, rows));

  ProgressBar progress(rows);
  Value joined;
  std::vector<Leaf> joined_leaves;
  for (int64_t start = 0; start < rows; start += batch_size) {
    progress.show(start);
    const int64_t length = std::min(batch_size, rows - start);
    Value result;
    try {
      result = session.call(splitter.batch(start, length));
    } catch (const Error& error) {
      fail("{}\n  in the batch of rows {} to {}", error.what(), start, start + length - 1);
    }
    const std::vector<Leaf> leaves = leaves_of(result);
    check_has_rows(leaves, length);
    if (start == 0) {
      joined = map_tensors(result, [&](const Tensor& tensor) {
        Shape sizes = tensor.sizes();
        sizes[0] = rows;
        return empty(sizes, tensor.dtype());
      });
      joined_leaves = leaves_of(joined);
    }
    copy_rows(leaves, joined_leaves, start);
  }
  return joined;
}

}  // namespace modelrun::cli
