#include "commands/batching.h"

#include <algorithm>
#include <set>

#include "display/terminal.h"
#include "io/nesting.h"

namespace modelrun::cli {
namespace {

/// Null if the rule's item was not given.
const Value* find_item(const Function& method, const Arguments& arguments, const InputRule& rule) {
  const Value* item =
      rule.argument - 1 < arguments.positional.size() ? &arguments.positional[rule.argument - 1] : nullptr;
  for (const auto& [name, value] : arguments.named) {
    if (name == method.schema.arguments[rule.argument].name) item = &value;
  }
  for (const Value& key : rule.path) {
    if (item != nullptr && item->is_dict()) {
      item = item->to_dict().find(key);
    } else if (item != nullptr && (item->is_list() || item->is_tuple()) && key.is_int() &&
               static_cast<size_t>(key.to_int()) < item->items().size()) {
      item = &item->items()[key.to_int()];
    } else {
      return nullptr;
    }
  }
  return item;
}

Arguments map_arguments(Arguments arguments, const std::function<Tensor(const Tensor&)>& replace) {
  for (Value& value : arguments.positional) value = map_tensors(value, replace);
  for (auto& [name, value] : arguments.named) value = map_tensors(value, replace);
  return arguments;
}

/// Decides which tensors hold rows of the batch.
class Splitter {
 public:
  Splitter(const Function& method, const Arguments& arguments, int64_t batch_size) : arguments_(arguments) {
    for (const InputRule& rule : method.input_rules) {
      const bool is_fixed = rule.kind == InputRule::Kind::Tensor && !rule.sizes.empty() && !rule.sizes[0].symbol;
      const Value* item = is_fixed && rule.sizes[0].offset != batch_size ? find_item(method, arguments, rule) : nullptr;
      if (item != nullptr) whole_.insert(item->identity());
    }
    map_arguments(arguments, [&](const Tensor& tensor) {
      if (!rows_ && can_split(tensor)) rows_ = tensor.size(0);
      return tensor;
    });
    if (!rows_) fail("--batch-size needs an input whose first size is dynamic, or is fixed at {}", batch_size);
  }

  int64_t rows() const { return *rows_; }
  Arguments batch(int64_t start, int64_t length) const {
    return map_arguments(arguments_, [&](const Tensor& tensor) {
      return can_split(tensor) && tensor.size(0) == rows() ? tensor.narrow(0, start, length) : tensor;
    });
  }

 private:
  bool can_split(const Tensor& tensor) const { return tensor.dim() > 0 && !whole_.contains(Value(tensor).identity()); }

  const Arguments& arguments_;
  std::set<const RefCounted*> whole_;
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

Value call_in_batches(const Session& session, const Arguments& arguments, int64_t batch_size) {
  const Splitter splitter(session.method(), arguments, batch_size);
  const int64_t rows = splitter.rows();
  if (rows <= batch_size) return session.call(arguments);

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
