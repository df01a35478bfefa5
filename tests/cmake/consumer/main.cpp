#include <modelrun/modelrun.h>

#include <cstdio>

int main(int /*argc*/, char** argv) {
  try {
    const modelrun::Module module = modelrun::load(argv[1]);
    const modelrun::Tensor y = module.forward({modelrun::tensor<float>({1, 2})}).to_tensor();
    for (const float value : y.to_vector<float>()) std::printf("%g\n", value);
    return 0;
  } catch (const modelrun::Error& error) {
    std::puts(error.what());
    return 1;
  }
}
