#pragma once

#include "core/syntax/lexer.h"

/// Values as schemas and graphs write them: `None`, `True`, `3`, `3.`, `1.+2.j`, `"a"`, `[1, 2]`, `(1, "a")`, `{"a":
/// 1}`.
namespace modelrun {

/// Also reads `annotate(List[int], [])`, `torch.device("cpu")`, and the names of PyTorch's constants, such as `long`.
Value parse_literal(Lexer& lexer);

/// Floats have 17 digits, as in TorchScript. A value that has no literal is written like `<Tensor>`.
std::string format_literal(const Value& value);

/// The literal as `type` reads it: 1 as True or as 1., "cpu" as a Device, a tuple with its field names.
/// The same object if nothing changes, and empty if it is not of that type.
std::optional<Value> convert_literal(const Value& literal, const Type& type);

}  // namespace modelrun
