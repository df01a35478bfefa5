#include "tests/fuzz/harness.h"

#include <cstdio>
#include <cstring>

#include "core/base/check.h"
#include "format/limits.h"
#include "format/program.h"

namespace modelrun::fuzz {
namespace {

Value example_of(const Type& type, int depth = 0) {
  if (depth > 3) return {};
  const auto part = [&](size_t index) { return example_of(type.elements()[index], depth + 1); };
  switch (type.kind()) {
    case TypeKind::Bool:
      return true;
    case TypeKind::Int:
    case TypeKind::Float:
    case TypeKind::Number:
      return 2;
    case TypeKind::String:
    case TypeKind::Device:
      return "cpu";
    case TypeKind::Tensor:
    case TypeKind::Any:
      return ones({2, 2});
    case TypeKind::Optional:
    case TypeKind::Union:
      return type.elements().empty() ? Value() : part(0);
    case TypeKind::List:
      return Value::list({part(0), part(0)});
    case TypeKind::Dict:
      return Value::dict({{part(0), part(1)}});
    case TypeKind::Tuple: {
      ValueList items;
      while (items.size() < std::min<size_t>(type.elements().size(), 8)) items.push_back(part(items.size()));
      return Value::tuple(std::move(items));
    }
    default:
      return {};
  }
}

std::vector<Value> example_arguments(const Function& method) {
  std::vector<Value> arguments;
  for (const Argument& argument : std::span(method.schema.arguments).subspan(1)) {
    if (!argument.keyword_only) arguments.push_back(example_of(argument.type));
  }
  for (const InputRule& rule : method.input_rules) {
    if (rule.kind != InputRule::Kind::Tensor || !rule.path.empty() || rule.argument - 1 >= arguments.size()) continue;
    Shape sizes;
    for (const SizeRule& size : rule.sizes) sizes.push_back(size.symbol ? 2 * size.scale + size.offset : size.offset);
    arguments[rule.argument - 1] = ones({}, rule.dtype).expand(sizes);
  }
  return arguments;
}

void call_methods(const Module& module) {
  constexpr size_t kMaxMethods = 4;
  const std::vector<std::string>& names = module.method_names();
  for (const std::string& name : std::span(names).first(std::min(names.size(), kMaxMethods))) {
    attempt([&] { module.run_method(name, example_arguments(module.method(name)), {}, limits()).repr(); });
  }
}

}  // namespace

void require(bool condition, const std::string& text) {
  if (condition) return;
  std::fprintf(stderr, "FINDING: %s\n", text.c_str());
  throw Finding{text};
}

const CallOptions& limits() {
  static const CallOptions options{.timeout = std::chrono::milliseconds(200), .memory_limit = size_t{512} << 10U};
  return options;
}

void exercise(Package package, const LoadOptions& options) {
  const Silence silence;
  Module module = load(std::move(package), options);
  module.named_parameters();
  call_methods(module);
  for (const Module& child : module.children()) call_methods(child);
  call_methods(module.clone());
  module.to(DType::Float64);
  call_methods(module);
}

std::string flatten(const Package& package) {
  const format::EncodedProgram encoded = format::encode_program(package);
  std::string weights;
  for (const Ref<Storage>& storage : encoded.storages) {
    weights.append(reinterpret_cast<const char*>(storage->data()), storage->size());
    weights.append(format::storage_padding(storage->size()), '\0');
  }
  const uint64_t size = weights.size();
  return std::string(reinterpret_cast<const char*>(&size), sizeof(size))
      .append(weights)
      .append(reinterpret_cast<const char*>(encoded.program.data()), encoded.program.size());
}

Package unflatten(std::string_view bytes) {
  uint64_t weight_bytes = 0;
  MODELRUN_CHECK(bytes.size() >= sizeof(weight_bytes), "no size");
  std::memcpy(&weight_bytes, bytes.data(), sizeof(weight_bytes));
  bytes.remove_prefix(sizeof(weight_bytes));
  MODELRUN_CHECK(weight_bytes <= bytes.size(), "no program");
  const std::span unaligned = std::as_bytes(std::span(bytes).subspan(weight_bytes));
  const std::vector<std::byte> program(unaligned.begin(), unaligned.end());
  // Each storage is a block of its own, so that the sanitizer sees a step beyond it.
  return format::decode_program(program, weight_bytes, [&](size_t, uint64_t offset, uint64_t size) {
    Ref<Storage> storage = make_ref<Storage>(size, Device());
    std::memcpy(storage->data(), bytes.data() + offset, size);
    return storage;
  });
}

}  // namespace modelrun::fuzz
