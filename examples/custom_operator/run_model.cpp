// run_model PLUGIN MODEL INPUT.npy OUTPUT.npy

#include <modelrun/modelrun.h>

#include <iostream>

int main(int argc, char** argv) {
  if (argc != 5) {
    std::cerr << "usage: run_model PLUGIN MODEL INPUT.npy OUTPUT.npy\n";
    return 2;
  }
  try {
    modelrun::load_ops(argv[1]);
    const modelrun::Module module = modelrun::load(argv[2]);
    modelrun::write_npy(module.forward({modelrun::read_npy(argv[3])}).to_tensor(), argv[4]);
  } catch (const modelrun::Error& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
