#pragma once

#include <gtest/gtest.h>

#include <initializer_list>
#include <map>
#include <string>

#include "runtime/passes/pass.h"

namespace modelrun::testing {

using Pass = void (*)(PassContext&);

/// Parses and links `text`, turns the graph inputs named in `constants` into those values, and runs the passes, each
/// followed by dead-code removal. The printed result must then satisfy the comments in `text`, taken in order:
///
///     # CHECK: text           occurs after the previous match
///     # CHECK-COUNT-2: text   occurs that many times after the previous match, and no more
///     # CHECK-NOT: text       does not occur between the matches before and after it
::testing::AssertionResult check_passes(std::initializer_list<Pass> passes, const std::string& text,
                                        const std::map<std::string, Value>& constants = {});

}  // namespace modelrun::testing
