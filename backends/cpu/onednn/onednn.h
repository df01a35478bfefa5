#pragma once

#include <modelrun/ref.h>

#include <dnnl.hpp>
#include <memory>
#include <span>

#include "core/base/check.h"
#include "core/base/fork.h"
#include "core/base/function_ref.h"

/// What every use of oneDNN shares. Include this only from source files.
namespace modelrun::cpu::onednn {

const dnnl::engine& engine();

/// Where a primitive's attributes start: strict float32, and a scratchpad that each execution brings itself.
/// With oneDNN's own scratchpad, two threads that run one primitive silently corrupt each other's results.
dnnl::primitive_attr base_attributes();

/// Runs `function`, and turns oneDNN's exceptions into ours.
template <class Function>
decltype(auto) translate_errors(Function&& function) {
  try {
    return function();
  } catch (const dnnl::error& error) {
    fail("oneDNN: {}", error.what());
  }
}

struct Argument {
  /// DNNL_ARG_SRC, for example.
  int role;
  const void* data;
};

/// A prepared kernel. Any number of threads may execute it at once.
class Primitive {
 public:
  /// The description was made for so many threads.
  Primitive(const dnnl::primitive_desc_base& description, int threads);

  /// The layout that the kernel expects of an argument.
  dnnl::memory::desc layout(int role) const;
  /// The implementation that oneDNN chose. The text lives until the process ends, so note_kernel() may have it.
  std::string_view name() const { return name_; }
  /// Every call must give the same roles in the same order. The scratchpad is added here.
  void execute(std::span<const Argument> arguments) const;

 private:
  /// Memory objects for one execution at a time, which are kept because making them allocates.
  struct Bindings {
    std::vector<dnnl::memory> memories;
    std::vector<dnnl_exec_arg_t> arguments;
  };

  Bindings lease_bindings(std::span<const Argument> arguments) const;

  dnnl::primitive_desc_base description_;
  dnnl::primitive primitive_;
  std::string_view name_;
  size_t scratchpad_bytes_;
  int threads_;
  mutable ForkSafeMutex mutex_;
  mutable std::vector<Bindings> idle_bindings_;
};

/// Everything that decides which primitive a problem needs, as numbers.
using ProblemKey = CachedVector<int64_t>;

/// The primitive for `key` and the threads that are free now, from a bounded cache that all threads share.
/// On a miss, `describe` makes its description, with `allow_empty` set. The result is null, and remembered as such,
/// if that is empty or is one of oneDNN's slow reference kernels.
std::shared_ptr<const Primitive> prepare(ProblemKey key, FunctionRef<dnnl::primitive_desc_base()> describe);

/// Copies between two layouts of the same tensor. It prepares a kernel each time, so it is for packing weights.
void reorder(const dnnl::memory::desc& from, const void* source, const dnnl::memory::desc& to, void* target);

}  // namespace modelrun::cpu::onednn
