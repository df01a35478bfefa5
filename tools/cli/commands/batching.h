#pragma once

#include "commands/session.h"

namespace modelrun::cli {

/// Calls on `batch_size` rows at a time, and joins the results along their first dimension.
/// A tensor is split if it has as many rows as the first one, unless export fixed its first size at another number.
Value call_in_batches(const Session& session, const Arguments& arguments, int64_t batch_size);

}  // namespace modelrun::cli
