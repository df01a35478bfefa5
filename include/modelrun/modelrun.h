#pragma once

#include <modelrun/autograd.h>
#include <modelrun/containers.h>
#include <modelrun/error.h>
#include <modelrun/gpu.h>
#include <modelrun/module.h>
#include <modelrun/npy.h>
#include <modelrun/operator.h>
#include <modelrun/plugin.h>
#include <modelrun/random.h>
#include <modelrun/tensor.h>
#include <modelrun/tensor_math.h>
