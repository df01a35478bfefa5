#pragma once

#include <modelrun/libtorch/schema.h>
#include <modelrun/operator.h>

/// Finding a registered operator and calling it, with a stack or with C++ arguments.
namespace c10 {

/// A name such as "aten::add".
class MODELRUN_API Symbol {
 public:
  static Symbol fromQualString(const std::string& name);
  static Symbol aten(const std::string& name) { return fromQualString("aten::" + name); }
  static Symbol prim(const std::string& name) { return fromQualString("prim::" + name); }

  const char* toQualString() const { return name_->c_str(); }
  const char* toUnqualString() const { return toQualString() + name_->find("::") + 2; }
  bool operator==(const Symbol&) const = default;

 private:
  explicit Symbol(const std::string* name) : name_(name) {}

  /// The one copy of the name, which lives until the process ends.
  const std::string* name_;
};

struct OperatorName {
  std::string name;
  std::string overload_name;
};

template <class Signature>
class TypedOperatorHandle;

class MODELRUN_API OperatorHandle {
 public:
  explicit OperatorHandle(const modelrun::Operator& native) : native_(&native) {}

  const FunctionSchema& schema() const { return FunctionSchema::of(native_->schema()); }
  /// Pops the arguments, and pushes the results.
  void callBoxed(Stack& stack) const;
  void callBoxed(Stack* stack) const { callBoxed(*stack); }
  template <class Signature>
  TypedOperatorHandle<Signature> typed() const {
    return TypedOperatorHandle<Signature>(*native_);
  }

 private:
  const modelrun::Operator* native_;
};

template <class Result, class... Args>
class TypedOperatorHandle<Result(Args...)> : public OperatorHandle {
  static_assert(!std::is_reference_v<Result>, "a typed handle must return its result by value");

 public:
  using OperatorHandle::OperatorHandle;

  Result call(Args... arguments) const {
    Stack stack{IValue(arguments)...};
    callBoxed(stack);
    if constexpr (requires { std::tuple_size<Result>::value; }) {
      if (stack.size() > 1) stack = {ivalue::Tuple::create(stack)};
    }
    if constexpr (!std::is_void_v<Result>) return stack.at(0).template to<Result>();
  }
};

class MODELRUN_API Dispatcher {
 public:
  static Dispatcher& singleton();

  std::optional<OperatorHandle> findSchema(const OperatorName& name) const;
  std::optional<OperatorHandle> findOp(const OperatorName& name) const { return findSchema(name); }
  OperatorHandle findSchemaOrThrow(const char* name, const char* overload_name) const;
};

}  // namespace c10

namespace torch::jit {

using c10::Symbol;

class Operation {
 public:
  explicit Operation(c10::OperatorHandle handle) : handle_(handle) {}

  void operator()(Stack& stack) const { handle_.callBoxed(stack); }
  void operator()(Stack* stack) const { handle_.callBoxed(stack); }

 private:
  c10::OperatorHandle handle_;
};

class Operator {
 public:
  explicit Operator(c10::OperatorHandle handle) : handle_(handle) {}

  const FunctionSchema& schema() const { return handle_.schema(); }
  Operation getOperation() const { return Operation(handle_); }

 private:
  c10::OperatorHandle handle_;
};

/// The reference stays good until the process ends, and its contents are those of this moment. Thread-safe.
MODELRUN_API const std::vector<std::shared_ptr<Operator>>& getAllOperatorsFor(Symbol name);
/// Null if there is none.
MODELRUN_API std::shared_ptr<Operator> findOperatorFor(const c10::OperatorName& name);

template <class... Args>
void push(Stack& stack, const Args&... arguments) {
  (stack.emplace_back(arguments), ...);
}

/// The topmost `count` values.
inline ArrayRef<IValue> last(const Stack& stack, size_t count) {
  TORCH_CHECK(count <= stack.size(), "the stack has ", stack.size(), " value(s), not ", count);
  return ArrayRef<IValue>(stack).slice(stack.size() - count);
}

inline IValue& peek(Stack& stack, size_t index, size_t count) {
  return const_cast<IValue&>(last(stack, count).at(index));
}

inline void drop(Stack& stack, size_t count) { stack.resize(stack.size() - last(stack, count).size()); }

inline IValue pop(Stack& stack) {
  IValue top = std::move(peek(stack, 0, 1));
  stack.pop_back();
  return top;
}

/// Pops one value into each of `targets`. The last gets the top.
template <class... T>
void pop(Stack& stack, T&... targets) {
  size_t next = 0;
  ((targets = peek(stack, next++, sizeof...(T)).to<T>()), ...);
  drop(stack, sizeof...(T));
}

}  // namespace torch::jit
