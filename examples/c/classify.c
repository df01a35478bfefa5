// Recognises a drawn digit with the demo model, through the C API:
//
//     cc classify.c $(pkg-config --cflags --libs modelrun) -o classify
//     ./classify models/digits.pkg

#include <dlpack/dlpack.h>
#include <modelrun/c_api.h>
#include <stdio.h>

enum { kSide = 8 };

static const char* const kDrawing[kSide] = {
    "  ##### ",  //
    "     ## ",  //
    "     #  ",  //
    "  ##### ",  //
    "  ####  ",  //
    "   ##   ",  //
    "   #    ",  //
    "  ##    ",  //
};

static int64_t best_class(const DLTensor* scores) {
  const float* values = scores->data;
  int64_t best = 0;
  for (int64_t index = 1; index < scores->shape[1]; ++index) {
    if (values[index] > values[best]) best = index;
  }
  return best;
}

int main(int argc, char** argv) {
  if (argc != 2) {
    fputs("usage: classify digits.pkg\n", stderr);
    return 2;
  }

  float pixels[kSide][kSide];
  for (int y = 0; y < kSide; ++y) {
    for (int x = 0; x < kSide; ++x) pixels[y][x] = kDrawing[y][x] == '#' ? 1.0F : 0.0F;
  }
  int64_t shape[] = {1, 1, kSide, kSide};
  // With no deleter, modelrun only borrows the pixels.
  DLManagedTensorVersioned image = {
      .version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION},
      .dl_tensor = {.data = pixels, .device = {kDLCPU, 0}, .ndim = 4, .dtype = {kDLFloat, 32, 1}, .shape = shape},
  };

  modelrun_module* module = NULL;
  modelrun_value* input = NULL;
  modelrun_value* result = NULL;
  DLManagedTensorVersioned* scores = NULL;
  const bool failed = modelrun_load(argv[1], NULL, &module) || modelrun_new_tensor(&image, &input) ||
                      modelrun_module_call(module, "forward", &(modelrun_argument){.value = input}, 1, NULL, &result) ||
                      modelrun_value_tensor(result, "cpu", &scores);
  if (failed) {
    fprintf(stderr, "classify: %s\n", modelrun_last_error());
  } else {
    printf("%d\n", (int)best_class(&scores->dl_tensor));
    scores->deleter(scores);
  }
  modelrun_value_free(result);
  modelrun_value_free(input);
  modelrun_module_free(module);
  return failed;
}
