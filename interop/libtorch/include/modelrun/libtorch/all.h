#pragma once

/// libtorch's names over modelrun. Each of libtorch's usual headers includes this one.

#if __cplusplus < 202002L
#error "modelrun's libtorch layer needs C++20: link the CMake target torch, or compile with -std=c++20"
#endif

#include <modelrun/libtorch/autograd.h>
#include <modelrun/libtorch/functions.h>
#include <modelrun/libtorch/generated/version.h>
#include <modelrun/libtorch/library.h>
#include <modelrun/libtorch/module.h>
#include <modelrun/libtorch/settings.h>

// libtorch includes these, and programs use them without saying so.
#include <bitset>
#include <cassert>
#include <climits>
#include <cmath>
#include <condition_variable>
#include <cstring>
#include <fstream>
#include <iomanip>
#include <iostream>
#include <map>
#include <mutex>
#include <numeric>
#include <queue>
#include <set>
#include <stack>
#include <thread>
#include <unordered_set>
#include <variant>

#define C10_EXPORT MODELRUN_API
#define C10_IMPORT MODELRUN_API
#define TORCH_API MODELRUN_API
#define C10_UNUSED [[maybe_unused]]
#define C10_NODISCARD [[nodiscard]]
#define C10_LIKELY(condition) (__builtin_expect(static_cast<bool>(condition), 1))
#define C10_UNLIKELY(condition) (__builtin_expect(static_cast<bool>(condition), 0))
