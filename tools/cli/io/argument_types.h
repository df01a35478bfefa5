#pragma once

#include <modelrun/module.h>

#include "io/input_files.h"

namespace modelrun::cli {

/// Given a tensor's sizes and what export recorded of it, which may be null: the rows to pass, or nothing for all.
using RowChoice = std::function<std::optional<Rows>(const Shape&, const InputRule*)>;

struct TensorSource {
  InputFiles& files;
  /// May be empty.
  RowChoice choose_rows;
};

/// The dtype that a tensor rule asks for, now that the module may have been converted.
DType expected_dtype(const Module& module, const InputRule& rule);

/// An argument's name, followed by the keys that lead to an item inside it: "batch.ids".
std::string item_name(const Function& method, size_t argument, const std::vector<Value>& path);

/// Turns what a file or JSON could express into what the method declares: a list into a tuple or a tensor, an array
/// into a number, float64 into float32. What it cannot convert it leaves, for the call to refuse.
Value convert_argument(const Module& module, const Function& method, size_t argument, const Value& value,
                       const TensorSource& source);

}  // namespace modelrun::cli
