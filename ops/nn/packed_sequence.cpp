// Batches of sequences of different lengths. Packed, they hold step 0 of every sequence, then step 1 of those that
// have one, and so on.
#include "core/base/check.h"
#include "core/dispatch/builtin.h"
#include "ops/nn/recurrent.h"

namespace modelrun {
namespace {

/// Reads counts that must be positive and never grow.
Shape read_descending(const Tensor& tensor, std::string_view name) {
  MODELRUN_CHECK(tensor.dim() == 1 && tensor.dtype() == DType::Int64 && tensor.numel() > 0,
                 "'{}' argument should be a non-empty 1D int64 tensor, but got {} of sizes {}", name, tensor.dtype(),
                 tensor.sizes());
  const Tensor dense = tensor.to(Device()).contiguous();
  Shape counts(std::span(dense.data<const int64_t>(), dense.numel()));
  MODELRUN_CHECK(std::ranges::is_sorted(counts, std::greater()), "`{}` array must be sorted in decreasing order", name);
  MODELRUN_CHECK(counts.back() > 0, "all elements of '{}' have to be greater than 0", name);
  return counts;
}

/// How many of the counts exceed 0, 1, 2 and so on. That turns lengths into batch sizes, and back.
Tensor count_exceeding(const Shape& descending) {
  Tensor result = empty({descending.front()}, DType::Int64);
  int64_t* const counts = result.data<int64_t>();
  for (int64_t level = 0, count = std::ssize(descending); level < descending.front(); ++level) {
    while (descending[count - 1] <= level) --count;
    counts[level] = count;
  }
  return result;
}

/// Calls visit(packed rows, the same part of `padded`) for each run of steps with one batch size.
template <class Visit>
void for_each_run(const Shape& batch_sizes, const Tensor& packed, const Tensor& padded, const Visit& visit) {
  for (int64_t step = 0, row = 0; step < std::ssize(batch_sizes);) {
    const int64_t batch = batch_sizes[step];
    int64_t steps = 1;
    while (step + steps < std::ssize(batch_sizes) && batch_sizes[step + steps] == batch) ++steps;
    const Tensor block = padded.narrow(0, step, steps).narrow(1, 0, batch);
    visit(packed.narrow(0, row, steps * batch).reshape(block.sizes()), block);
    step += steps;
    row += steps * batch;
  }
}

/// `leading`, and then the sizes of `like` from `first_dim`.
Shape with_trailing(Shape leading, const Tensor& like, int64_t first_dim) {
  leading.append(like.sizes().slice(first_dim, like.dim()));
  return leading;
}

std::tuple<Tensor, Tensor> pack_padded_sequence(const Tensor& input, const Tensor& given_lengths, bool batch_first) {
  MODELRUN_CHECK(input.dim() >= 2 && input.numel() > 0, "Cannot pack a tensor of sizes {}", input.sizes());
  const Tensor padded = batch_first ? input.transpose(0, 1) : input;
  const Shape lengths = read_descending(given_lengths, "lengths");
  MODELRUN_CHECK(std::ssize(lengths) == padded.size(1),
                 "Expected `len(lengths)` to be equal to batch_size, but got {} (batch_size={})", lengths.size(),
                 padded.size(1));
  MODELRUN_CHECK(lengths.front() <= padded.size(0), "a length of {} exceeds the {} steps of the input", lengths.front(),
                 padded.size(0));
  int64_t rows = 0;
  for (const int64_t length : lengths) rows += length;
  const Tensor packed = empty(with_trailing({rows}, input, 2), input.dtype(), input.device());
  const Tensor batch_sizes = count_exceeding(lengths);
  for_each_run(read_batch_sizes(batch_sizes, rows), packed, padded,
               [](const Tensor& run, const Tensor& block) { run.copy_(block); });
  return {packed, batch_sizes};
}

std::tuple<Tensor, Tensor> pad_packed_sequence(const Tensor& packed, const Tensor& given_batch_sizes, bool batch_first,
                                               const Scalar& padding, int64_t total_length) {
  const Shape batch_sizes = read_batch_sizes(given_batch_sizes, packed.size(0));
  MODELRUN_CHECK(total_length <= 0 || total_length >= std::ssize(batch_sizes),
                 "Expected total_length to be at least the length of the longest sequence in input, but got "
                 "total_length={} and max sequence length being {}",
                 total_length, batch_sizes.size());
  const Shape sizes = with_trailing({std::max(total_length, std::ssize(batch_sizes)), batch_sizes.front()}, packed, 1);
  const Tensor padded = full(sizes, padding, packed.dtype(), packed.device());
  for_each_run(batch_sizes, packed, padded, [](const Tensor& run, const Tensor& block) { block.copy_(run); });
  return {batch_first ? padded.transpose(0, 1) : padded, count_exceeding(batch_sizes)};
}

Tensor pad_sequence(const TensorList& sequences, bool batch_first, double padding, std::string_view side) {
  MODELRUN_CHECK(!sequences.empty(), "received an empty list of sequences");
  MODELRUN_CHECK(side == "left" || side == "right", "Expected padding_side to be one of left or right, but got {:?}.",
                 side);
  int64_t longest = 0;
  for (const Tensor& sequence : sequences) longest = std::max(longest, sequence.size(0));
  const Tensor& first = sequences.front();
  const int64_t batch = std::ssize(sequences);
  Tensor padded = full(with_trailing(batch_first ? Shape{batch, longest} : Shape{longest, batch}, first, 1), padding,
                       first.dtype(), first.device());
  for (int64_t i = 0; i < batch; ++i) {
    const int64_t length = sequences[i].size(0);
    padded.select(batch_first ? 0 : 1, i).narrow(0, side == "left" ? longest - length : 0, length).copy_(sequences[i]);
  }
  return padded;
}

}  // namespace

Shape read_batch_sizes(const Tensor& batch_sizes, int64_t rows) {
  Shape sizes = read_descending(batch_sizes, "batch_sizes");
  int64_t total = 0;
  for (const int64_t size : sizes) total = checked_add(total, size);
  MODELRUN_CHECK(total == rows, "batch_sizes add up to {}, but the packed data has {} rows", total, rows);
  return sizes;
}

MODELRUN_BUILTIN_OPERATORS() {
  register_op("aten::_pack_padded_sequence(Tensor input, Tensor lengths, bool batch_first) -> (Tensor, Tensor)",
              pack_padded_sequence, any_device(Trait::SpansDevices));
  register_op(
      "aten::_pad_packed_sequence(Tensor data, Tensor batch_sizes, bool batch_first, Scalar padding_value, "
      "int total_length) -> (Tensor, Tensor)",
      pad_packed_sequence, any_device(Trait::SpansDevices));
  register_op(
      "aten::pad_sequence(Tensor[] sequences, bool batch_first=False, float padding_value=0., "
      "str padding_side=\"right\") -> Tensor",
      pad_sequence, kAnyDevice);
}

}  // namespace modelrun
