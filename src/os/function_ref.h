#pragma once

#include <concepts>
#include <memory>
#include <type_traits>
#include <utility>

namespace shoal::os {

template <class Signature>
class FunctionRef;

/// A callable that is borrowed for the length of a call. Unlike std::function it never allocates.
template <class Result, class... Arguments>
class FunctionRef<Result(Arguments...)> {
 public:
  template <std::invocable<Arguments...> F>
    requires(!std::same_as<F, FunctionRef>)
  FunctionRef(const F& callable)
      : callable_(std::addressof(callable)),
        invoke_([](const void* erased, Arguments... arguments) -> Result {
          return (*static_cast<const F*>(erased))(std::forward<Arguments>(arguments)...);
        }) {}

  Result operator()(Arguments... arguments) const {
    return invoke_(callable_, std::forward<Arguments>(arguments)...);
  }

 private:
  const void* callable_;
  Result (*invoke_)(const void*, Arguments...);
};

}  // namespace shoal::os
