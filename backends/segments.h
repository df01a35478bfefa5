#pragma once

#include "backends/indexing.h"

namespace modelrun {

/// Runs of the rows of a table on the host, each to be combined into one row. Every tensor is contiguous, but that the
/// table's rows may be any distance apart.
struct Segments {
  /// A floating-point matrix.
  Tensor table;
  /// Int64, one more than there are segments. They do not descend, and lie within the rows or the indices.
  Tensor bounds;
  /// Int64 rows of the table, which are checked. If undefined, the segments are runs of the table itself.
  Tensor indices;
  /// A factor for each index, in the dtype of the output. May be undefined, and must be unless the rows are added.
  Tensor factors;
  /// An index that is skipped.
  std::optional<int64_t> padding;
  Combine combine = Combine::Add;
};

/// Combines each segment into what its row of `out` holds, which is float64 for such a table and otherwise float32.
void reduce_segments(const Segments& segments, const Tensor& out);

}  // namespace modelrun
