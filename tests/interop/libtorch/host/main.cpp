// host SECTION FOLDER: a libtorch program that prints what it sees. It is one translation unit, since each costs
// half a minute against the real libtorch.

#include <torch/script.h>

#include "autograd.h"
#include "functional.h"
#include "modules.h"
#include "operators.h"
#include "tensors.h"
#include "values.h"

int main(int argc, char** argv) {
  const std::map<std::string, std::function<void()>> sections = {
      {"making", making},
      {"functions", functions},
      {"functional", functional},
      {"idioms", idioms},
      {"indexing", indexing},
      {"memory", memory},
      {"printing", printing},
      {"values", values},
      {"checks", checks},
      {"gradients", gradients},
      {"custom_functions", custom_functions},
      {"operators", operators},
      {"calls", calls},
      {"attributes", attributes},
      {"copies", copies},
      {"files", files},
      {"settings", settings},
  };
  if (argc != 3) return 2;
  folder = argv[2];
  sections.at(argv[1])();
}
