// Finding an archive's files, classes and functions by name.

#include "loader/torchscript/compiler/definitions.h"

#include <algorithm>

#include "core/base/check.h"
#include "core/syntax/literal.h"
#include "loader/torchscript/compiler/quantized.h"
#include "loader/torchscript/compiler/types.h"
#include "loader/torchscript/limits.h"

namespace modelrun::torchscript {
namespace {

ClassDefinition::Kind kind_of_class(const Statement& syntax) {
  using Kind = ClassDefinition::Kind;
  if (!syntax.value) return Kind::Script;
  const std::string base = syntax.value->dotted_name();
  if (base == "Module") return Kind::Module;
  if (base == "Enum") return Kind::Enum;
  if (base == "NamedTuple") return Kind::NamedTuple;
  MODELRUN_CHECK(base == "Interface" || base == "ModuleInterface", "the class '{}' has an unknown base", syntax.name);
  return Kind::Interface;
}

}  // namespace

Definitions::Definitions(Archive& archive, int64_t file_version, Package& package)
    : archive_(archive), file_version_(file_version), package_(package), steps_left_(kBaseCompileSteps) {}

void Definitions::spend(int64_t steps) {
  steps_left_ -= steps;
  MODELRUN_CHECK(!is_exhausted(), "its code takes more than {} steps, and {} for each of its bytes, to compile",
                 kBaseCompileSteps, kCompileStepsPerByte);
}

SourceFile* Definitions::find_file(std::string_view module) {
  if (const auto found = files_.find(module); found != files_.end()) return &found->second;
  std::string name = fmt::format("code/{}", module);
  std::ranges::replace(name, '.', '/');
  name += ".py";
  const std::string_view built_in = built_in_code(module);
  const std::optional<uint64_t> bytes = built_in.empty() ? archive_.size_of(name) : built_in.size();
  if (!bytes) return nullptr;
  MODELRUN_CHECK(*bytes <= kMaxCodeBytes - code_bytes_, "its code is larger than the limit of {} MiB",
                 kMaxCodeBytes / format::kMebibyte);
  code_bytes_ += *bytes;
  steps_left_ += kCompileStepsPerByte * static_cast<int64_t>(*bytes);
  std::string text = built_in.empty() ? archive_.read_program(name) : std::string(built_in);
  SourceFile& file = files_[std::string(module)];
  file.name = std::move(name);
  file.text = std::move(text);
  try {
    file.statements = parse_source(file.text);
  } catch (const Error& error) {
    fail("in its entry '{}', {}", file.name, error.what());
  }
  for (const Statement& statement : file.statements) file.definitions[statement.name] = &statement;
  return &file;
}

std::pair<SourceFile*, const Statement*> Definitions::find_definition(std::string_view name, Statement::Kind kind) {
  const size_t dot = name.rfind('.');
  SourceFile* file =
      dot == std::string_view::npos || name.size() > kMaxNameBytes ? nullptr : find_file(name.substr(0, dot));
  if (file == nullptr) return {};
  const auto found = file->definitions.find(name.substr(dot + 1));
  if (found == file->definitions.end() || found->second->kind != kind) return {};
  return {file, found->second};
}

ClassDefinition* Definitions::find_class(std::string_view name) {
  if (const auto found = classes_.find(name); found != classes_.end()) return &found->second;
  const auto [file, syntax] = find_definition(name, Statement::Kind::Class);
  if (syntax == nullptr) return nullptr;
  const ClassDefinition::Kind kind = kind_of_class(*syntax);
  ClassDefinition& definition = classes_[std::string(name)];
  definition.name = name;
  definition.kind = kind;
  definition.syntax = syntax;
  for (const Statement& member : syntax->body) {
    if (member.kind != Statement::Kind::Function) continue;
    spend(std::ssize(name) / 16);
    definition.methods[std::string(member.name)] = {fmt::format("{}.{}", name, member.name), file, &member,
                                                    &definition};
  }
  return &definition;
}

FunctionDefinition* Definitions::find_function(std::string_view name) {
  if (const auto found = functions_.find(name); found != functions_.end()) return &found->second;
  const auto [file, syntax] = find_definition(name, Statement::Kind::Function);
  if (syntax == nullptr) return nullptr;
  return &(functions_[std::string(name)] = {std::string(name), file, syntax});
}

ClassDefinition& Definitions::class_of(const Type& type) {
  ClassDefinition* definition = type.kind() == TypeKind::Class ? find_class(type.name()) : nullptr;
  MODELRUN_CHECK(definition != nullptr, "a value of type '{}' is used as an object", type.python_str());
  return *definition;
}

FunctionDefinition& Definitions::use(FunctionDefinition& definition) {
  if (!std::exchange(definition.is_used, true)) pending_.push_back(&definition);
  return definition;
}

FunctionDefinition* Definitions::take_pending() {
  if (pending_.empty()) return nullptr;
  FunctionDefinition* next = pending_.front();
  pending_.pop_front();
  return next;
}

const Schema& Definitions::signature(FunctionDefinition& function) {
  if (function.signature) return *function.signature;
  const Statement& syntax = *function.syntax;
  MODELRUN_CHECK(function.owner == nullptr || !syntax.parameters.empty(), "the method '{}' does not take self",
                 function.name);
  Schema schema{.name = std::string(syntax.name)};
  for (const Parameter& parameter : syntax.parameters) {
    const bool is_self = function.owner != nullptr && schema.arguments.empty();
    Argument& argument =
        schema.arguments.emplace_back(Argument{.name = is_self ? "self" : std::string(parameter.name),
                                               .type = is_self                ? type_of_class(*function.owner)
                                                       : parameter.annotation ? type_of(*parameter.annotation)
                                                                              : TypeKind::Tensor,
                                               .keyword_only = parameter.keyword_only});
    if (!parameter.default_value) continue;
    const std::optional<Value> value = evaluate(*parameter.default_value);
    argument.default_value = value ? convert_literal(*value, runtime_type(argument.type)) : std::nullopt;
  }
  schema.returns.push_back({.type = syntax.annotation ? type_of(*syntax.annotation) : Type()});
  return function.signature.emplace(std::move(schema));
}

const Origin& Definitions::origin(SourceFile& file, uint32_t offset) {
  if (!file.map) {
    const std::string name = file.name + ".debug_pkl";
    const std::optional<uint64_t> bytes = archive_.size_of(name);
    const bool is_read = bytes && *bytes <= kMaxDebugBytes - debug_bytes_;
    debug_bytes_ += is_read ? *bytes : 0;
    file.map.emplace(file.name, file.text, is_read ? archive_.read(name) : "");
  }
  return file.map->find(offset);
}

}  // namespace modelrun::torchscript
