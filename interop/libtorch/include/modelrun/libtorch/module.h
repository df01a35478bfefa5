#pragma once

#include <modelrun/libtorch/schema.h>
#include <modelrun/module.h>

namespace torch::jit {

using Kwargs = std::unordered_map<std::string, IValue>;
using ExtraFilesMap = std::unordered_map<std::string, std::string>;

template <class T>
struct Named {
  std::string name;
  T value;
};

/// What parameters() and its like return. An iterator keeps the items alive, since programs outlive the list with it.
template <class T>
class SlotList {
  using Items = std::shared_ptr<const std::vector<T>>;

 public:
  using value_type = T;

  struct iterator {
    using iterator_category = std::forward_iterator_tag;
    using value_type = T;
    using difference_type = ptrdiff_t;
    using reference = T;
    using pointer = const T*;

    T operator*() const { return (*items)[index]; }
    const T* operator->() const { return &(*items)[index]; }
    iterator& operator++() {
      ++index;
      return *this;
    }
    iterator operator++(int) { return {items, index++}; }
    /// Also between two lists of one module.
    bool operator==(const iterator& other) const { return index == other.index; }

    Items items;
    size_t index = 0;
  };

  explicit SlotList(std::vector<T> items) : items_(std::make_shared<const std::vector<T>>(std::move(items))) {}

  iterator begin() const { return {items_, 0}; }
  iterator end() const { return {items_, size()}; }
  size_t size() const { return items_->size(); }

 private:
  Items items_;
};

using NameTensor = Named<at::Tensor>;
using NameValue = Named<IValue>;
using NameModule = Named<Module>;
using parameter_list = SlotList<at::Tensor>;
using buffer_list = SlotList<at::Tensor>;
using attribute_list = SlotList<IValue>;
using module_list = SlotList<Module>;
using named_parameter_list = SlotList<NameTensor>;
using named_buffer_list = SlotList<NameTensor>;
using named_attribute_list = SlotList<NameValue>;
using named_module_list = SlotList<NameModule>;

/// What a model's own `raise` or `assert` throws.
struct MODELRUN_API JITException : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// Stands for a method's graph, only to be handed to the passes below. A first call does what they would.
struct Graph {};
inline void OptimizeFrozenGraph(std::shared_ptr<Graph>& /*graph*/, bool /*optimize_numerics*/ = true) {}

/// One method of one module. Bad arguments are a c10::Error, and an operator's failure is a std::runtime_error.
struct MODELRUN_API Method {
  Method(modelrun::Module owner, const std::string& name);

  IValue operator()(const std::vector<IValue>& arguments, const Kwargs& kwargs = {}) const;
  /// Replaces the arguments on the stack by the result.
  void run(Stack& stack) const { stack = {(*this)(stack)}; }
  void run(Stack&& stack) const { run(stack); }

  const std::string& name() const { return function_->schema.name; }
  /// With `self`.
  size_t num_inputs() const { return function_->schema.arguments.size(); }
  Module owner() const;
  std::shared_ptr<Graph> graph() const { return std::make_shared<Graph>(); }
  /// For `method.function().getSchema()`.
  const Method& function() const { return *this; }
  const FunctionSchema& getSchema() const { return FunctionSchema::of(function_->schema); }

 private:
  modelrun::Module owner_;
  const modelrun::Function* function_;
};

/// A modelrun::Module with libtorch's methods. Copies refer to the same module.
struct MODELRUN_API Module {
  /// One to assign to. Any other use is an error.
  Module() = default;
  explicit Module(modelrun::Module native) : native_(std::move(native)) {}

  /// The same module, for modelrun's own API.
  modelrun::Module native() const;

  IValue forward(const std::vector<IValue>& arguments, const Kwargs& kwargs = {}) const;
  IValue operator()(const std::vector<IValue>& arguments) const { return forward(arguments); }
  template <class... Args>
  IValue run_method(const std::string& name, const Args&... arguments) const {
    return get_method(name)(std::vector<IValue>{IValue(arguments)...});
  }
  Method get_method(const std::string& name) const { return {native(), name}; }
  std::optional<Method> find_method(const std::string& name) const;
  std::vector<Method> get_methods() const;
  c10::TypePtr type() const;

  bool hasattr(const std::string& name) const;
  /// A list or a dict is as it was at this moment. Changing it changes the attribute.
  IValue attr(const std::string& name) const;
  IValue attr(const std::string& name, const IValue& fallback) const { return hasattr(name) ? attr(name) : fallback; }
  void setattr(const std::string& name, const IValue& value);

  // A tied tensor appears under each of its names.
  parameter_list parameters(bool recurse = true) const;
  named_parameter_list named_parameters(bool recurse = true) const;
  buffer_list buffers(bool recurse = true) const;
  named_buffer_list named_buffers(bool recurse = true) const;
  attribute_list attributes(bool recurse = true) const;
  named_attribute_list named_attributes(bool recurse = true) const;
  module_list children() const;
  named_module_list named_children() const;
  module_list modules() const;
  named_module_list named_modules() const;
  void apply(const std::function<void(Module&)>& visit);

  void train(bool on = true);
  void eval() { train(false); }
  bool is_training() const { return attr("training", true).toBool(); }

  /// Converts every parameter and buffer, the integer ones too.
  void to(at::ScalarType dtype, bool non_blocking = false);
  void to(at::Device device, bool non_blocking = false);
  void to(at::Device device, at::ScalarType dtype, bool non_blocking = false);

  /// Shares no tensor with this module.
  Module clone() const;
  Module deepcopy() const { return clone(); }

  /// Writes a modelrun package, whatever the file's name.
  void save(const std::string& path, const ExtraFilesMap& extra_files = {}) const;
  void save(std::ostream& stream, const ExtraFilesMap& extra_files = {}) const;

 private:
  std::optional<modelrun::Module> native_;
};

/// Reads a TorchScript file or a package. Each key of `extra_files` that the file has gets its contents.
MODELRUN_API Module load(const std::string& path, std::optional<at::Device> device, ExtraFilesMap& extra_files,
                         bool load_debug_files = true);
MODELRUN_API Module load(std::istream& stream, std::optional<at::Device> device, ExtraFilesMap& extra_files,
                         bool load_debug_files = true);
MODELRUN_API Module load(const std::string& path, std::optional<at::Device> device = {}, bool load_debug_files = true);
MODELRUN_API Module load(std::istream& stream, std::optional<at::Device> device = {}, bool load_debug_files = true);

/// A module with state of its own. A first call optimises any module, so nothing is removed from this one.
MODELRUN_API Module freeze(const Module& module, const std::optional<std::vector<std::string>>& preserved = {},
                           bool optimize_numerics = true);
inline Module freeze_module(const Module& module, const std::vector<std::string>& preserved = {}) {
  return freeze(module, preserved);
}
inline Module optimize_for_inference(const Module& module, const std::vector<std::string>& other_methods = {}) {
  return freeze(module, other_methods);
}

namespace script {
using jit::ExtraFilesMap;
using jit::Method;
using jit::Module;
}  // namespace script

}  // namespace torch::jit
