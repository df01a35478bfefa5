#pragma once

#include <torch/csrc/jit/runtime/jit_exception.h>
#include <torch/script.h>

inline std::string folder;

#define SHOW(...) std::cout << #__VA_ARGS__ << ":\n" << (__VA_ARGS__) << '\n'

/// Prints the kind of exception, and as much of its message as the two libraries share.
inline void show_failure(const char* source, size_t length, const std::function<void()>& work) {
  std::cout << source << ":\n";
  try {
    work();
    std::cout << "no error\n";
  } catch (const c10::Error& error) {
    std::cout << "c10::Error " << std::string(error.what_without_backtrace()).substr(0, length) << '\n';
  } catch (const std::out_of_range&) {
    std::cout << "out_of_range\n";
  } catch (const torch::jit::JITException&) {
    std::cout << "JITException\n";
  } catch (const std::runtime_error&) {
    std::cout << "runtime_error\n";
  }
}

#define FAILS_SAYING(length, ...) show_failure(#__VA_ARGS__, length, [&] { __VA_ARGS__; })
#define FAILS(...) show_failure(#__VA_ARGS__, 0, [&] { __VA_ARGS__; })
