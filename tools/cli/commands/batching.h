#pragma once

#include "commands/session.h"

namespace modelrun::cli {

/// Calls on `batch_size` rows at a time, and joins the results along their first dimension. It reads only
/// the rows that a call needs.
/// A tensor is split if it has as many rows as the first one, unless export fixed its first size at another number.
Value call_in_batches(const Session& session, ArgumentCollector& arguments, int64_t batch_size);

}  // namespace modelrun::cli
