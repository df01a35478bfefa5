#pragma once

#include "backends/gpu/kernel_list.h"
#include "backends/gpu/kernels/attend.h"
#include "backends/gpu/kernels/convolve.h"
#include "backends/gpu/kernels/epilogue.h"
#include "backends/gpu/kernels/few_rows.h"
#include "backends/gpu/kernels/index.h"
#include "backends/gpu/kernels/map.h"
#include "backends/gpu/kernels/reduce.h"
#include "backends/gpu/kernels/rows.h"
#include "backends/gpu/kernels/scan.h"
#include "backends/gpu/kernels/team.h"
#include "backends/gpu/kernels/windows.h"
