#pragma once

#include <modelrun/libtorch/operators.h>
#include <modelrun/plugin.h>

/// Registering operators.
namespace c10 {

/// Kernels for Meta and the keys after it are accepted and never chosen, as nothing here has such tensors or modes.
enum class DispatchKey : uint8_t {
  CPU,
  CUDA,
  AutogradCPU,
  AutogradCUDA,
  Autograd,
  CompositeExplicitAutograd,
  CompositeImplicitAutograd,
  CatchAll = CompositeImplicitAutograd,
  Meta,
  MPS,
  XPU,
  QuantizedCPU,
  Autocast,
  AutocastCUDA = Autocast,
  AutocastCPU,
};

/// Every custom operator is taken to do whatever these could allow.
enum class AliasAnalysisKind : uint8_t { CONSERVATIVE, FROM_SCHEMA, PURE_FUNCTION };

}  // namespace c10

namespace modelrun::libtorch {

/// A C++ function behind a stack, with its types.
struct BoxedKernel {
  /// From the arguments to the results.
  std::function<c10::Stack(const c10::Stack&)> run;
  std::vector<Type> arguments;
  std::vector<Type> results;
};

template <class Result>
struct Results {
  static std::vector<Type> types() { return {Conversion<Result>::type()}; }
  static c10::Stack box(const Result& result) { return {c10::IValue(result)}; }
};

template <>
struct Results<void> {
  static std::vector<Type> types() { return {}; }
};

template <class... T>
struct Results<std::tuple<T...>> {
  static std::vector<Type> types() { return Conversion<std::tuple<T...>>::type().elements(); }
  static c10::Stack box(const std::tuple<T...>& results) { return c10::IValue(results).toTupleRef().elements(); }
};

template <class Result, class... Args>
BoxedKernel box_kernel(std::function<Result(Args...)> function) {
  using Returned = Results<std::remove_cvref_t<Result>>;
  const auto run = [function = std::move(function)](const c10::Stack& stack) -> c10::Stack {
    auto arguments = [&]<size_t... Place>(std::index_sequence<Place...> /*places*/) {
      return std::tuple<Unboxed<std::remove_cvref_t<Args>>...>{
          Conversion<std::remove_cvref_t<Args>>::unbox(stack[Place])...};
    }(std::index_sequence_for<Args...>());
    if constexpr (std::is_void_v<Result>) {
      std::apply(function, arguments);
      return {};
    } else {
      return Returned::box(std::apply(function, arguments));
    }
  };
  return {run, {Conversion<std::remove_cvref_t<Args>>::type()...}, Returned::types()};
}

}  // namespace modelrun::libtorch

namespace torch {

/// A kernel, with the key that it is for if it names one.
struct CppFunction {
  template <class Function>
  explicit CppFunction(Function function)
      : kernel(modelrun::libtorch::box_kernel(std::function(std::move(function)))) {}

  modelrun::libtorch::BoxedKernel kernel;
  std::optional<DispatchKey> key;
};

template <class Function>
CppFunction dispatch(DispatchKey key, Function function) {
  CppFunction keyed(std::move(function));
  keyed.key = key;
  return keyed;
}

template <class Function>
CppFunction dispatch(DeviceType device, Function function) {
  return dispatch(Device(device).native().is_cpu() ? DispatchKey::CPU : DispatchKey::CUDA, std::move(function));
}

inline std::string schema(const std::string& text, AliasAnalysisKind /*kind*/ = {}) { return text; }

/// Defines operators and gives them kernels, in either order. They stay until the process ends.
class MODELRUN_API Library {
 public:
  enum Kind : uint8_t { DEF, IMPL, FRAGMENT };

  Library(Kind kind, std::string name_space, std::optional<DispatchKey> key, const char* file, uint32_t line);

  Library& def(const std::string& schema);
  /// With a name alone, the schema is inferred from the function.
  template <class Function>
  Library& def(const std::string& name_or_schema, Function function) {
    return define(name_or_schema, CppFunction(std::move(function)));
  }
  template <class Function>
  Library& impl(const std::string& name, Function function) {
    return implement(name, CppFunction(std::move(function)));
  }
  template <class Key, class Function>
  Library& impl(const std::string& name, Key key, Function function) {
    return implement(name, dispatch(key, std::move(function)));
  }
  /// Only Python's compiler looks for these.
  Library& set_python_module(const char* /*module*/, const char* /*context*/ = "") { return *this; }
  Library& impl_abstract_pystub(const char* /*module*/, const char* /*context*/ = "") { return *this; }

 private:
  std::string qualified(const std::string& name) const;
  Library& define(const std::string& name_or_schema, CppFunction function);
  Library& implement(const std::string& name, CppFunction function);

  std::string name_space_;
  std::optional<DispatchKey> key_;
};

/// The older way, in which each name has its namespace.
class RegisterOperators {
 public:
  struct Options {
    Options&& schema(const std::string& text) && {
      name_or_schema = text;
      return std::move(*this);
    }
    template <class Function>
    Options&& kernel(DispatchKey key, Function function) && {
      kernels.push_back(dispatch(key, std::move(function)));
      return std::move(*this);
    }
    template <class Signature, Signature* Function>
    Options&& kernel(DispatchKey key) && {
      return std::move(*this).kernel(key, Function);
    }
    template <class Function>
    Options&& catchAllKernel(Function function) && {
      return std::move(*this).kernel(DispatchKey::CatchAll, std::move(function));
    }
    template <class Signature, Signature* Function>
    Options&& catchAllKernel() && {
      return std::move(*this).catchAllKernel(Function);
    }
    Options&& aliasAnalysis(AliasAnalysisKind /*kind*/) && { return std::move(*this); }

    std::string name_or_schema;
    std::vector<CppFunction> kernels;
  };

  RegisterOperators() = default;
  template <class Function>
  RegisterOperators(const std::string& name_or_schema, Function function) {
    op(name_or_schema, std::move(function));
  }

  static Options options() { return {}; }
  MODELRUN_API RegisterOperators op(Options options) const;
  RegisterOperators op(const std::string& name_or_schema, Options options = {}) const {
    return op(std::move(options).schema(name_or_schema));
  }
  template <class Function>
  RegisterOperators op(const std::string& name_or_schema, Function function, Options options = {}) const {
    return op(name_or_schema, std::move(options).catchAllKernel(std::move(function)));
  }
};

namespace jit {
using torch::RegisterOperators;
}

}  // namespace torch

namespace c10 {
using torch::RegisterOperators;
}

#define MODELRUN_TORCH_LIBRARY_AS(id, kind, name_space, key, m)                             \
  static void modelrun_torch_library_##id(::torch::Library&);                               \
  [[maybe_unused]] static const bool modelrun_torch_registered_##id = [] {                  \
    ::torch::Library library(::torch::Library::kind, #name_space, key, __FILE__, __LINE__); \
    modelrun_torch_library_##id(library);                                                   \
    return true;                                                                            \
  }();                                                                                      \
  static void modelrun_torch_library_##id([[maybe_unused]] ::torch::Library& m)
#define MODELRUN_TORCH_LIBRARY(id, ...) MODELRUN_TORCH_LIBRARY_AS(id, __VA_ARGS__)

#define TORCH_LIBRARY(name_space, m) MODELRUN_TORCH_LIBRARY(__COUNTER__, DEF, name_space, std::nullopt, m)
#define TORCH_LIBRARY_FRAGMENT(name_space, m) MODELRUN_TORCH_LIBRARY(__COUNTER__, FRAGMENT, name_space, std::nullopt, m)
#define TORCH_LIBRARY_IMPL(name_space, key, m) \
  MODELRUN_TORCH_LIBRARY(__COUNTER__, IMPL, name_space, ::c10::DispatchKey::key, m)
#define TORCH_FN(...) __VA_ARGS__
#define TORCH_SELECTIVE_NAME(name) name
#define TORCH_SELECTIVE_SCHEMA(schema) schema
