// host MODEL COPY: streams and exceptions cross between the program's C++ library and the installation.

#include <torch/script.h>

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  torch::jit::load(argv[1]).save(argv[2]);
  std::ifstream copy(argv[2], std::ios::binary);
  torch::jit::Module module = torch::jit::load(copy);
  std::cout << module.forward({torch::ones({1, 1, 8, 8})}).toTensor().sizes() << '\n';
  try {
    module.forward({});
  } catch (const c10::Error&) {
    std::cout << "refused\n";
  }
}
