#pragma once

#include <modelrun/containers.h>
#include <modelrun/error.h>
#include <modelrun/module.h>
#include <modelrun/operator.h>
#include <modelrun/tensor.h>
#include <modelrun/tensor_math.h>
