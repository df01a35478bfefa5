#pragma once

#include <modelrun/error.h>
#include <modelrun/ir.h>

namespace modelrun {

/// Throws `cause` again as an Error that goes on to name the operator, its operands, the submodule and the Python
/// line. When a call fails inside a call, each adds its line. `self` is the failing function's first argument.
[[noreturn]] void rethrow_located(const std::exception& cause, const ir::Node& node, Call call, const Value& self);

/// Whether `error` is a program's own `raise` or assertion, at which PyTorch would have stopped too.
bool is_raised_by_program(const std::exception& error);

/// Runs `work`, and reports the failures of other libraries as an Error, the only exception that users expect.
template <class Work>
decltype(auto) translate_exceptions(const Work& work) {
  try {
    return work();
  } catch (const Error&) {
    throw;
  } catch (const std::bad_alloc&) {
    throw Error("out of memory");
  } catch (const std::exception& error) {
    throw Error(error.what());
  }
}

/// " in submodule a.b at model.py:12", or as much of it as is known.
std::string describe_place(const ir::Location* location);

}  // namespace modelrun
