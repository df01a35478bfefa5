#pragma once

#include <modelrun/libtorch/containers.h>
#include <modelrun/schema.h>

namespace c10 {

class MODELRUN_API Argument {
 public:
  explicit Argument(const modelrun::Argument& native);

  const std::string& name() const { return name_; }
  const TypePtr& type() const { return type_; }
  const std::optional<IValue>& default_value() const { return default_value_; }
  bool kwarg_only() const { return kwarg_only_; }

 private:
  std::string name_;
  TypePtr type_;
  std::optional<IValue> default_value_;
  bool kwarg_only_;
};

class MODELRUN_API FunctionSchema {
 public:
  /// Programs keep references into a schema after its method's handle is gone, so each distinct one is kept until
  /// the process ends. Thread-safe.
  static const FunctionSchema& of(const modelrun::Schema& native);

  const std::string& name() const { return native_.name; }
  const std::string& overload_name() const { return native_.overload; }
  const std::vector<Argument>& arguments() const { return arguments_; }
  const std::vector<Argument>& returns() const { return returns_; }
  bool is_vararg() const { return native_.variadic_arguments; }
  bool is_varret() const { return native_.variadic_returns; }
  std::optional<int> argumentIndexWithName(std::string_view name) const;

  const modelrun::Schema& native() const { return native_; }

 private:
  explicit FunctionSchema(const modelrun::Schema& native);

  modelrun::Schema native_;
  std::vector<Argument> arguments_;
  std::vector<Argument> returns_;
};

inline std::string toString(const FunctionSchema& schema) { return schema.native().str(); }
inline std::ostream& operator<<(std::ostream& stream, const FunctionSchema& schema) {
  return stream << toString(schema);
}

using Stack = std::vector<IValue>;

}  // namespace c10

namespace torch::jit {

using c10::AnyType;
using c10::Argument;
using c10::ArrayRef;
using c10::BoolType;
using c10::DictType;
using c10::FloatType;
using c10::FunctionSchema;
using c10::IntType;
using c10::IValue;
using c10::ListType;
using c10::OptionalType;
using c10::Stack;
using c10::StringType;
using c10::TensorType;
using c10::TupleType;
using c10::TypeKind;
using c10::TypePtr;

}  // namespace torch::jit
