#include "tests/fuzz/checked_call.h"

#include <algorithm>

#include "core/base/check.h"
#include "core/dispatch/context.h"
#include "core/dispatch/dispatch.h"
#include "core/tensor/allocator.h"
#include "tests/fuzz/harness.h"

namespace modelrun::fuzz {
namespace {

/// The start of the tensor's storage. AddressSanitizer marks this much of a new block.
std::string_view leading_bytes(const Tensor& tensor) {
  constexpr size_t kMarkedBytes = 4096;
  return {reinterpret_cast<const char*>(tensor.storage()->data()), std::min(tensor.storage()->size(), kMarkedBytes)};
}

bool has_unwritten_bytes([[maybe_unused]] const Tensor& tensor) {
#ifdef __SANITIZE_ADDRESS__
  // Arithmetic on single bytes comes upon the mark too easily.
  if (tensor.dtype() == DType::Int8 || tensor.dtype() == DType::UInt8) return false;
  return leading_bytes(tensor).find("\xbe\xbe\xbe\xbe") != std::string_view::npos;
#else
  return false;
#endif
}

struct Snapshot {
  size_t argument;
  Tensor tensor;
  Ref<Storage> storage;
  Shape sizes;
  std::string bytes;
};

void check_unchanged(const CallRecipe& recipe, const std::vector<Snapshot>& before) {
  for (const Snapshot& each : before) {
    // As in PyTorch, a norm's schema does not say that training updates its statistics. Frozen ones refuse that.
    const bool may_change = std::ranges::any_of(before, [&](const Snapshot& other) {
      const Argument& declared = recipe.declared(other.argument);
      const bool is_update = declared.name.starts_with("running_") && other.storage->version() > 0;
      return other.storage == each.storage && (declared.is_written() || is_update);
    });
    if (may_change || (each.tensor.sizes() == each.sizes && leading_bytes(each.tensor) == each.bytes)) continue;
    require(false, fmt::format("{} changes argument {}", recipe.op->schema().str(), each.argument));
  }
}

void check_result(const CallRecipe& recipe, const std::vector<Snapshot>& before, size_t index, const Tensor& result) {
  const Schema& schema = recipe.op->schema();
  if (has_unwritten_bytes(result)) require(false, fmt::format("{} leaves result {} unwritten", schema.str(), index));
  if (recipe.op->may_alias() || schema.variadic_returns) return;
  bool is_shared = false;
  bool is_declared = false;
  for (const Snapshot& each : before) {
    if (each.storage != result.storage()) continue;
    is_shared = true;
    is_declared |= !recipe.declared(each.argument).alias.empty() && !schema.returns[index].alias.empty();
  }
  if (is_shared && !is_declared)
    require(false, fmt::format("{} returns an argument as result {}", schema.str(), index));
}

size_t result_count(const CallRecipe& recipe, const ValueList& arguments) {
  if (!recipe.op->schema().variadic_returns) return recipe.op->schema().returns.size();
  return !arguments.empty() && (arguments[0].is_list() || arguments[0].is_tuple()) ? arguments[0].items().size() : 2;
}

}  // namespace

ValueList checked_call(const CallRecipe& recipe, const ValueList& arguments) {
  std::vector<Snapshot> before;
  for (size_t index = 0; index < arguments.size(); ++index) {
    for_each_tensor(arguments[index], [&](const Tensor& tensor) {
      before.push_back({index, tensor, tensor.storage(), tensor.sizes(), std::string(leading_bytes(tensor))});
    });
  }
  ValueList registers = arguments;
  registers.resize(arguments.size() + result_count(recipe, arguments));
  const Site site{.attributes = recipe.make_attributes()};
  try {
    const auto timeout = std::chrono::duration_cast<std::chrono::nanoseconds>(*limits().timeout);
    const ContextScope context(
        {.threads = 1, .options = &limits(), .deadline = std::chrono::steady_clock::now() + timeout});
    const MemoryLimitScope memory(*limits().memory_limit);
    call_on(registers, arguments.size(), [&](Call call) { recipe.op->run(call); }, &site);
  } catch (const Error&) {
    throw;
  } catch (const std::exception& error) {
    // As the interpreter would.
    throw Error(error.what());
  }
  check_unchanged(recipe, before);
  ValueList results(registers.begin() + std::ssize(arguments), registers.end());
  for (size_t index = 0; index < results.size(); ++index)
    for_each_tensor(results[index], [&](const Tensor& tensor) { check_result(recipe, before, index, tensor); });
  return results;
}

}  // namespace modelrun::fuzz
