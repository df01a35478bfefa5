#pragma once

#include <modelrun/package.h>

#include <set>

#include "loader/torchscript/archive/archive.h"
#include "loader/torchscript/archive/source_map.h"
#include "loader/torchscript/compiler/scoped.h"
#include "loader/torchscript/parser/syntax_tree.h"

namespace modelrun::torchscript {

/// One entry of an archive's `code/` folder.
struct SourceFile {
  std::string name;
  std::string text;
  std::vector<Statement> statements;
  /// Its classes and functions.
  std::map<std::string_view, const Statement*> definitions;
  std::optional<SourceMap> map;
};

struct ClassDefinition;

/// A method or a free function.
struct FunctionDefinition {
  /// As the package knows it.
  std::string name;
  SourceFile* file = nullptr;
  const Statement* syntax = nullptr;
  /// Null for a free function.
  ClassDefinition* owner = nullptr;
  /// With its true types and defaults. See Definitions::signature().
  std::optional<Schema> signature;
  bool is_used = false;
};

struct ClassDefinition {
  enum class Kind : uint8_t { Module, Script, Enum, NamedTuple, Interface };

  std::string name;
  Kind kind = Kind::Script;
  const Statement* syntax = nullptr;
  std::map<std::string, FunctionDefinition, std::less<>> methods;
  /// See Definitions::type_of_class().
  std::optional<Type> type;

  // The rest is filled in by Definitions::use().

  /// Null for an interface and a named tuple.
  std::shared_ptr<Class> layout;
  std::map<std::string, size_t, std::less<>> slots;
  /// For each slot. Unlike the layout's, they name interfaces.
  std::vector<Type> attribute_types;
  /// The values of `Final` attributes, by slot.
  std::map<size_t, Value> constants;
  std::vector<std::string> pre_hooks;
  std::vector<std::string> hooks;
  /// Whether `forward` is to run them. See hooks.h.
  bool has_hooked_forward = false;
  /// Of an enum, by name.
  Value members;
};

/// The classes and functions of one archive, each read when it is first named. What it returns lives as long as it
/// does.
class Definitions {
 public:
  /// Classes go into `package` as they are used, and so do the constants that are no literals.
  Definitions(Archive& archive, int64_t file_version, Package& package);

  int64_t file_version() const { return file_version_; }
  Package& package() { return package_; }

  /// By qualified name, as in "__torch__.torch.nn.modules.linear.Linear". Null if there is none.
  ClassDefinition* find_class(std::string_view name);
  FunctionDefinition* find_function(std::string_view name);
  /// Throws unless `type` is a class of this archive.
  ClassDefinition& class_of(const Type& type);

  /// Adds the class to the package, and its methods to those that take_pending() gives.
  ClassDefinition& use(ClassDefinition& definition);
  FunctionDefinition& use(FunctionDefinition& definition);
  /// A function that has been used and not yet been taken. Null once there is none.
  FunctionDefinition* take_pending();

  const Schema& signature(FunctionDefinition& function);
  const Type& type_of_class(ClassDefinition& definition);
  /// What an annotation says.
  Type type_of(const Expression& annotation);
  /// The runtime knows no interfaces: this puts Any in their place.
  Type runtime_type(const Type& type);
  /// Whether a value of one type may be used as the other, as it is.
  bool is_assignable(const Type& from, const Type& to) {
    return from.is_subtype_of(to) || from.is_subtype_of(runtime_type(to));
  }

  /// The value of a literal, an enum's member, an entry of `CONSTANTS` or a container of those.
  std::optional<Value> evaluate(const Expression& expression);
  /// `bytes` is the size of their pickle, which earns them steps as code does.
  void set_constants(Value tuple, size_t bytes);
  /// The N of `prim::Constant[pool=N]`.
  int64_t pool_index(const Value& constant);

  /// Remembers the annotation that a pickle gave a container, which alone tells what an empty one would hold.
  void tag(const Value& container, Value annotation);
  Type type_of_constant(const Value& constant);

  /// Says that a storage was saved from an accelerator. Where the code names that device, it means the module's.
  void note_saved_device(std::string_view name) { saved_devices_.emplace(name); }
  bool is_saved_device(const std::string& name) const {
    return saved_devices_.contains(name) || saved_devices_.contains(name + ":0");
  }

  const Origin& origin(SourceFile& file, uint32_t offset);

  /// Counts the work of compiling, and throws once it is out of proportion to the code.
  void spend(int64_t steps);
  /// For one use of a constant, which walks it.
  void spend_on(const Value& constant);
  bool is_exhausted() const { return steps_left_ < 0; }

 private:
  std::pair<SourceFile*, const Statement*> find_definition(std::string_view name, Statement::Kind kind);
  SourceFile* find_file(std::string_view module);
  Type type_of_name(const std::string& name);
  Type type_of_generic(const Expression& annotation);
  std::optional<Value> evaluate_call(const Expression& call);
  std::optional<ValueList> evaluate_all(std::span<const Expression> expressions);
  void read_attributes(ClassDefinition& definition);
  void read_members(ClassDefinition& definition);

  Archive& archive_;
  const int64_t file_version_;
  Package& package_;
  std::map<std::string, SourceFile, std::less<>> files_;
  std::map<std::string, ClassDefinition, std::less<>> classes_;
  std::map<std::string, FunctionDefinition, std::less<>> functions_;
  std::deque<FunctionDefinition*> pending_;
  Value constants_;
  std::unordered_map<const RefCounted*, int64_t> pool_indexes_;
  /// The container keeps its identity from being reused.
  std::unordered_map<const RefCounted*, std::pair<Value, Value>> tags_;
  std::set<std::string, std::less<>> saved_devices_;
  uint64_t code_bytes_ = 0;
  uint64_t debug_bytes_ = 0;
  int64_t steps_left_;
  /// Of the annotations and classes that are being read, which may lead to each other.
  int depth_ = 0;
};

}  // namespace modelrun::torchscript
