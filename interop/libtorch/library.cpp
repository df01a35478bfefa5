// libtorch defines an operator in one place and gives it kernels in others, in any order. modelrun registers it once,
// with a kernel that chooses among those.

#include <fmt/ranges.h>
#include <modelrun/autograd.h>
#include <modelrun/libtorch/autograd.h>
#include <modelrun/libtorch/library.h>

#include <map>
#include <mutex>

using modelrun::libtorch::BoxedKernel;
using modelrun::libtorch::translated;

namespace torch {
namespace {

/// Neither this nor a kernel is ever destroyed: a call may be using it.
struct CustomOperator {
  std::optional<modelrun::Schema> schema;
  std::array<std::atomic<const BoxedKernel*>, static_cast<size_t>(DispatchKey::Meta)> kernels;

  const BoxedKernel* kernel(DispatchKey key) const { return kernels[static_cast<size_t>(key)]; }
};

struct Table {
  std::mutex mutex;
  /// By name and overload.
  std::map<std::string, CustomOperator> operators;
};

Table& table() {
  static auto* const only = new Table;
  return *only;
}

void check_types(const std::vector<modelrun::Argument>& declared, const std::vector<modelrun::Type>& types,
                 const modelrun::Schema& schema) {
  const auto agree = [](const modelrun::Argument& argument, const modelrun::Type& type) {
    return argument.type.is_subtype_of(type) || type.is_subtype_of(argument.type);
  };
  TORCH_CHECK(
      std::ranges::equal(declared, types, agree),
      "Inferred operator schema for a C++ kernel function doesn't match the expected function schema: ", schema.str());
}

void check_kernel(const BoxedKernel* kernel, const std::optional<modelrun::Schema>& schema) {
  if (kernel == nullptr || !schema) return;
  check_types(schema->arguments, kernel->arguments, *schema);
  check_types(schema->returns, kernel->results, *schema);
}

bool is_on_gpu(const modelrun::Value& value) {
  if (value.is_list()) return std::ranges::any_of(value.items(), is_on_gpu);
  return value.is_tensor() && value.to_tensor().device().is_cuda();
}

const BoxedKernel& choose_kernel(const CustomOperator& op, bool on_gpu) {
  const BoxedKernel* plain = op.kernel(on_gpu ? DispatchKey::CUDA : DispatchKey::CPU);
  if (plain == nullptr) plain = op.kernel(DispatchKey::CompositeExplicitAutograd);
  const BoxedKernel* autograd = op.kernel(on_gpu ? DispatchKey::AutogradCUDA : DispatchKey::AutogradCPU);
  if (plain == nullptr && autograd == nullptr) autograd = op.kernel(DispatchKey::CompositeImplicitAutograd);
  if (autograd == nullptr) autograd = op.kernel(DispatchKey::Autograd);
  if (autograd != nullptr && !modelrun::libtorch::skips_autograd_kernels()) return *autograd;
  if (plain == nullptr) plain = op.kernel(DispatchKey::CompositeImplicitAutograd);
  TORCH_CHECK(plain != nullptr, "Could not run '", op.schema->full_name(), "' with arguments from the '",
              on_gpu ? "CUDA" : "CPU", "' backend: it has no kernel for them");
  return *plain;
}

void run(const CustomOperator& op, modelrun::Call call) {
  const modelrun::Schema& schema = *op.schema;
  c10::Stack arguments;
  bool on_gpu = false;
  for (size_t index = 0; index < call.argument_count(); ++index) {
    arguments.push_back(IValue::from_native(call[index], schema.arguments[index].type));
    on_gpu |= is_on_gpu(call[index]);
  }
  const c10::Stack results = choose_kernel(op, on_gpu).run(arguments);
  for (size_t index = 0; index < call.argument_count(); ++index) {
    const modelrun::Value& given = call[index];
    if (!given.is_list() && !given.is_dict()) continue;
    const modelrun::Value now = arguments[index].native();
    if (modelrun::libtorch::is_unchanged(given, now)) continue;
    TORCH_CHECK(schema.arguments[index].is_written(), schema.name, " changed its argument '",
                schema.arguments[index].name, "', which its schema must mark with (a!)");
    if (given.is_list()) {
      given.to_list().items = now.to_list().items;
    } else {
      given.to_dict().clear();
      for (const auto& [key, item] : now.to_dict().entries()) given.to_dict().set(key, item);
    }
  }
  for (size_t index = 0; index < results.size(); ++index) call.result(index) = results[index].native();
}

/// Returns the name with its overload.
std::string define_operator(const std::string& text) {
  const modelrun::Schema schema = translated([&] { return modelrun::Schema::parse(text); });
  const std::scoped_lock lock(table().mutex);
  CustomOperator& op = table().operators[schema.full_name()];
  for (const auto& kernel : op.kernels) check_kernel(kernel, schema);
  if (!op.schema) op.schema = schema;
  translated([&] {
    modelrun::register_op(text, [&op](modelrun::Call call) { run(op, call); },
                          {.any_device = true, .gradient = modelrun::Gradient::composite()});
  });
  return schema.full_name();
}

void add_kernel(const std::string& name, CppFunction function) {
  const DispatchKey key = function.key.value_or(DispatchKey::CatchAll);
  if (key >= DispatchKey::Meta) return;
  const std::scoped_lock lock(table().mutex);
  CustomOperator& op = table().operators[name];
  TORCH_CHECK(op.schema || modelrun::find_operator(name) == nullptr, "cannot replace the kernel of ", name,
              ", which was not defined through torch::Library");
  check_kernel(&function.kernel, op.schema);
  op.kernels[static_cast<size_t>(key)] = new BoxedKernel(std::move(function.kernel));
}

std::string inferred_schema(const std::string& name, const BoxedKernel& kernel) {
  const auto numbered = [](const std::vector<modelrun::Type>& types) {
    std::vector<std::string> parts;
    parts.reserve(types.size());
    for (const modelrun::Type& type : types) parts.push_back(fmt::format("{} _{}", type.str(), parts.size()));
    return fmt::format("({})", fmt::join(parts, ", "));
  };
  return fmt::format("{}{} -> {}", name, numbered(kernel.arguments), numbered(kernel.results));
}

void define_with_kernels(const std::string& name_or_schema, std::vector<CppFunction> kernels) {
  const bool is_schema = name_or_schema.find('(') != std::string::npos;
  TORCH_CHECK(is_schema || !kernels.empty(), "Cannot infer the schema of ", name_or_schema, " without a kernel");
  const std::string name =
      define_operator(is_schema ? name_or_schema : inferred_schema(name_or_schema, kernels[0].kernel));
  for (CppFunction& kernel : kernels) add_kernel(name, std::move(kernel));
}

}  // namespace

Library::Library(Kind /*kind*/, std::string name_space, std::optional<DispatchKey> key, const char* /*file*/,
                 uint32_t /*line*/)
    : name_space_(std::move(name_space)), key_(key) {}

std::string Library::qualified(const std::string& name) const {
  const size_t separator = name.substr(0, name.find('(')).find("::");
  if (separator == std::string::npos) return name_space_ + "::" + name;
  TORCH_CHECK(name.substr(0, separator) == name_space_, "the namespace of ", name, " is not its library's, ",
              name_space_);
  return name;
}

Library& Library::def(const std::string& schema) {
  define_with_kernels(qualified(schema), {});
  return *this;
}

Library& Library::define(const std::string& name_or_schema, CppFunction function) {
  define_with_kernels(qualified(name_or_schema), {std::move(function)});
  return *this;
}

Library& Library::implement(const std::string& name, CppFunction function) {
  if (!function.key) function.key = key_;
  add_kernel(qualified(name), std::move(function));
  return *this;
}

RegisterOperators RegisterOperators::op(Options options) const {
  define_with_kernels(options.name_or_schema, std::move(options.kernels));
  return {};
}

}  // namespace torch
