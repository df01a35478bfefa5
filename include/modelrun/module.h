#pragma once

#include <modelrun/operator.h>
#include <modelrun/package.h>

#include <chrono>
#include <functional>

namespace modelrun {

using Kwargs = std::vector<std::pair<std::string, Value>>;
using NamedTensors = std::vector<std::pair<std::string, Tensor>>;

/// One operator that has just run. Valid only while the observer runs.
struct OperatorEvent {
  const Operator& op;
  Call call;
  /// May be null.
  const ir::Location* location;
  std::chrono::steady_clock::time_point start;
  std::chrono::nanoseconds duration;
  /// The implementation that the backend chose, and its floating-point operations, where it reports them.
  std::string_view kernel;
  double flops;
};

struct CallOptions {
  /// A call that runs for longer is an error. Checked between operators.
  std::optional<std::chrono::duration<double>> timeout;
  /// The most host memory, in bytes, that the call may hold at once, beyond the module and its arguments.
  std::optional<size_t> memory_limit;
  /// Asked now and then on the calling thread. Returning true ends the call with an error.
  std::function<bool()> cancelled;
  /// Sees every operator, on the calling thread.
  std::function<void(const OperatorEvent&)> observer;
};

/// How coarsely matrix products and convolutions may round their operands, in PyTorch's three words.
enum class Precision : uint8_t {
  /// Not at all.
  Highest,
  /// To about TF32's error.
  High,
  /// To about bfloat16's error.
  Medium,
};

/// "highest", "high" or "medium".
MODELRUN_API std::string_view precision_name(Precision precision);
/// Throws, listing the names, for any other.
MODELRUN_API Precision parse_precision(std::string_view name);

struct LoadOptions {
  /// How many threads one call may use. 0 means default_threads().
  int threads = 0;
  /// When false, methods run operator by operator as they were saved.
  bool optimize = true;
  Precision precision = Precision::Highest;
};

class Instance;

/// A handle to a loaded module or one of its submodules. Copies refer to the same module, and keep it alive.
/// Any number of threads may call one module. Calls that write its state run one at a time, and whatever changes the
/// module waits for running calls. It stays usable after any error, though one may ask for reset_state() first.
class MODELRUN_API Module {
 public:
  Module(std::shared_ptr<Instance> instance, Ref<Object> object);

  Value forward(const std::vector<Value>& args = {}, const Kwargs& kwargs = {}, const CallOptions& options = {}) const;
  Value run_method(std::string_view name, const std::vector<Value>& args = {}, const Kwargs& kwargs = {},
                   const CallOptions& options = {}) const;

  const std::string& type_name() const;
  const std::vector<std::string>& method_names() const;
  /// Throws, listing the methods, if there is none of that name.
  const Function& method(std::string_view name) const;
  /// The graph that a call runs, after any optimisation.
  ir::Graph optimized_graph(std::string_view method_name) const;

  // In PyTorch's order, with dotted names. A tied tensor appears once.
  std::vector<Tensor> parameters(bool recurse = true) const;
  NamedTensors named_parameters(bool recurse = true) const;
  std::vector<Tensor> buffers(bool recurse = true) const;
  NamedTensors named_buffers(bool recurse = true) const;
  std::vector<Module> children() const;
  std::vector<std::pair<std::string, Module>> named_children() const;

  // These take dotted paths, such as "layer1.0.conv1.weight".
  Module child(std::string_view path) const;
  bool has_attr(std::string_view path) const;
  Value attr(std::string_view path) const;
  /// Throws unless `value` is of the attribute's type. A tied tensor is replaced under all its names.
  void set_attr(std::string_view path, Value value);
  std::vector<std::string> attribute_names() const;

  /// Sets every `training` attribute, of this module and of those below it.
  Module& train(bool training = true);
  Module& eval() { return train(false); }
  /// Gives whatever a method writes the value that it had when it was loaded. After a call was stopped between its
  /// writes in place, calls that use state fail until this is done. It is for the top module.
  void reset_state();

  /// Converts the parameters and buffers that are floating-point in the package. Ties stay, and a failure changes
  /// nothing. Float arguments and results then follow the module. Like to(Device), it is for the top module.
  Module& to(DType dtype);
  /// Moves every stored tensor, and the tensors that methods create from then on.
  Module& to(Device device);
  /// What to(DType) last asked for.
  std::optional<DType> dtype() const;
  Device device() const;

  /// A module with its own state, which shares the weights that no method writes, packed ones too.
  Module clone() const;

  /// Writes the module as it is now, with its assigned weights, state and dtype, as a package for the CPU.
  /// `extra` is added to its metadata. A file is replaced atomically, and may be the one that was loaded.
  void save(const std::filesystem::path& path, const Metadata& extra = {}) const;
  void save(std::ostream& stream, const Metadata& extra = {}) const;

  const Metadata& metadata() const;
  /// Empty unless the module was loaded from a file.
  std::filesystem::path path() const;
  /// A hash of the file at path(), as long as loading that again would give this very module.
  std::optional<uint64_t> file_fingerprint() const;
  const LoadOptions& options() const;

 private:
  std::shared_ptr<Instance> instance_;
  Ref<Object> object_;
};

/// Reads, verifies and links a package. Thread-safe.
MODELRUN_API Module load(const std::filesystem::path& path, const LoadOptions& options = {});
/// From a file's contents, which are not needed afterwards.
MODELRUN_API Module load(std::span<const std::byte> contents, const LoadOptions& options = {});
/// Reads `stream` to its end.
MODELRUN_API Module load(std::istream& stream, const LoadOptions& options = {});
/// The module takes over the package's objects and tensors.
MODELRUN_API Module load(Package package, const LoadOptions& options = {});

/// Running totals for the process, for checking that steady-state calls allocate and prepare nothing.
struct Counters {
  uint64_t system_allocations = 0;
  uint64_t kernels_created = 0;
  uint64_t weights_packed = 0;
  uint64_t methods_specialized = 0;
  /// Operators that ran on the CPU for tensors on another device.
  uint64_t host_fallbacks = 0;
};
MODELRUN_API Counters counters();

}  // namespace modelrun
