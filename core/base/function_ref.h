#pragma once

#include <type_traits>
#include <utility>

namespace modelrun {

template <class Signature>
class FunctionRef;

/// A callable parameter that, unlike std::function, never allocates. It does not keep the callable alive.
template <class Result, class... Args>
class FunctionRef<Result(Args...)> {
 public:
  template <class Function>
  FunctionRef(const Function& function)
    requires std::is_invocable_r_v<Result, const Function&, Args...>
      : closure_(&function), entry_([](const void* closure, Args... args) -> Result {
          return (*static_cast<const Function*>(closure))(std::forward<Args>(args)...);
        }) {}

  Result operator()(Args... args) const { return entry_(closure_, std::forward<Args>(args)...); }

 private:
  const void* closure_;
  Result (*entry_)(const void*, Args...);
};

}  // namespace modelrun
