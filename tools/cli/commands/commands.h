#pragma once

#include "options.h"

/// One function for each command. They throw on failure.
namespace modelrun::cli {

void run_command(const Options& options);
void bench_command(const Options& options);
void inspect_command(const Options& options);
void verify_command(const Options& options);
void ops_command(const Options& options);
void ir_command(const Options& options);
void pack_command(const Options& options);

}  // namespace modelrun::cli
