#pragma once

#include <modelrun/kernel.h>
#include <modelrun/schema.h>

namespace modelrun {

/// How an operator is differentiated. See <modelrun/autograd.h>.
class Gradient;

/// What an operator does besides returning its results and writing the arguments that its schema marks with `!`.
enum class Effects : uint8_t {
  /// Pure for a built-in operator, and Observable for any other.
  Default,
  /// Nothing: a call may be removed, shared, or made once ahead of time.
  Pure,
  /// It prints, raises on purpose, draws random numbers or uses hidden state, so every call happens, in order.
  Observable,
};

/// What the dispatcher and the passes know of a built-in operator, beyond its schema. Combine them with `|`.
enum class Trait : uint16_t {
  None = 0,
  /// Its operands may be on two devices: it copies, reads only a layout, or takes indices or lengths from the host.
  SpansDevices = 1,
  /// Its result depends on an operand's strides, or on where the operand lies in its storage.
  ReadsStrides = 2,
  /// It gives a view for some strides and a copy for others.
  ViewsOrCopies = 4,
  /// The strides of its result do not depend on those of its operands.
  SetsStrides = 8,
  /// It is a convolution of its first operand, with the weight as its second.
  Convolves = 16,
  /// Its result has the dtype of its first operand, and is floating if any operand is.
  KeepsDtype = 32,
};

constexpr Trait operator|(Trait a, Trait b) {
  return static_cast<Trait>(static_cast<uint16_t>(a) | static_cast<uint16_t>(b));
}

/// An optional argument that need live only until register_op() returns, so that a temporary will do.
template <class T>
class Borrowed {
 public:
  Borrowed() = default;
  Borrowed(const T& value) : value_(&value) {}
  const T* get() const { return value_; }

 private:
  const T* value_ = nullptr;
};

struct OperatorOptions {
  Effects effects = Effects::Default;
  /// Whether a result may be, view or contain an argument although the schema does not say so.
  /// Always assumed of operators that are not built in.
  bool may_alias = false;
  /// Whether the kernel needs Call::site().
  bool reads_site = false;
  /// Whether the kernel works on any device, because it touches memory only through other operators or a backend.
  /// Otherwise, tensors on a device that has no kernel make a trip through the CPU.
  bool any_device = false;
  Trait traits = Trait::None;
  /// The kernel for tensors on a GPU: `{.cuda = Kernel(function)}`.
  Borrowed<Kernel> cuda = {};
  /// Without one, differentiating through the operator is an error.
  Borrowed<Gradient> gradient = {};
};

/// Arguments go on in schema order, and results replace them.
using Stack = std::vector<Value>;

/// One overload in the registry. Immutable, and alive until the process ends.
class MODELRUN_API Operator {
 public:
  Operator(Schema schema, const Kernel& kernel, const OperatorOptions& options, bool built_in);

  const Schema& schema() const { return schema_; }
  bool is_built_in() const { return built_in_; }
  bool is_pure() const { return pure_; }
  bool may_alias() const { return may_alias_; }
  bool reads_site() const { return reads_site_; }
  bool runs_on_any_device() const { return any_device_; }
  bool has(Trait trait) const { return (traits_ | trait) == traits_; }
  /// Bit i says that the operator writes argument i.
  uint64_t written_arguments() const { return written_arguments_; }
  /// Empty if the operator has none of its own for that device.
  const Kernel& kernel(DeviceType device = DeviceType::Cpu) const { return kernels_[static_cast<size_t>(device)]; }
  const Gradient* gradient() const { return gradient_.get(); }

  /// Pops the arguments, and pushes the results. A stack that is too short is completed from the defaults.
  void call(Stack& stack) const;
  /// Returns None, the result, or a tuple of the results. Trailing arguments with defaults may be left out.
  Value operator()(std::span<const Value> arguments) const;
  /// Runs the kernel for the arguments' device, and records the call if a gradient is wanted.
  void run(Call call) const;
  /// Like run(), but records nothing.
  void run_kernel(Call call) const;

 private:
  Schema schema_;
  /// By DeviceType.
  Kernel kernels_[std::size(detail::kDeviceKinds)];
  std::shared_ptr<const Gradient> gradient_;
  uint64_t written_arguments_ = 0;
  bool built_in_;
  bool pure_;
  bool may_alias_;
  bool reads_site_;
  bool any_device_;
  Trait traits_;
};

/// Adds an operator for every module loaded afterwards. Throws if the name and overload are taken, or if the
/// function's C++ signature does not match the schema. Thread-safe, as are the look-ups below.
MODELRUN_API const Operator& register_op(std::string_view schema, const Kernel& kernel,
                                         const OperatorOptions& options = {});

/// By name and overload: "aten::add.Tensor", or "aten::relu" for the unnamed overload. Null if there is none.
MODELRUN_API const Operator* find_operator(std::string_view full_name);
/// Like find_operator(), but throws if there is none.
MODELRUN_API const Operator& get_operator(std::string_view full_name);
/// Every overload of a name such as "aten::add", in the order of registration.
MODELRUN_API std::vector<const Operator*> find_overloads(std::string_view name);
/// Sorted by full name.
MODELRUN_API std::vector<const Operator*> all_operators();

/// Calls an operator by name: call_op("aten::add.Tensor", {a, b}). Without an overload, the arguments choose one.
MODELRUN_API Value call_op(std::string_view full_name, std::initializer_list<Value> arguments);

}  // namespace modelrun
