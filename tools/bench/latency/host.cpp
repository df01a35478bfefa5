// An audio host: host MODEL CALLS steady|turning. It prints the last block, and then each call's microseconds.

#ifdef ON_LIBTORCH
#include <ATen/Parallel.h>
#include <torch/script.h>
#else
#include <modelrun/modelrun.h>
#endif

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <string>
#include <vector>

namespace {

constexpr int64_t kBlock = 512;

#ifdef ON_LIBTORCH
struct Effect {
  explicit Effect(const char* path) : module(torch::jit::load(path)) { at::set_num_threads(1); }
  void set_gain(double gain) { module.setattr("gain", gain); }
  void process(float* samples) {
    const torch::Tensor block = module.forward({torch::from_blob(samples, {1, 1, kBlock})}).toTensor().contiguous();
    std::copy_n(block.data_ptr<float>(), kBlock, samples);
  }

  c10::InferenceMode inference;
  torch::jit::Module module;
};
#else
struct Effect {
  explicit Effect(const char* path) : module(modelrun::load(path, {.threads = 1})) {}
  void set_gain(double gain) { module.set_attr("gain", gain); }
  void process(float* samples) const {
    const modelrun::Tensor block =
        module.forward({modelrun::from_blob(samples, {1, 1, kBlock})}).to_tensor().contiguous();
    std::copy_n(block.data<const float>(), kBlock, samples);
  }

  modelrun::Module module;
};
#endif

}  // namespace

int main(int argc, char** argv) {
  constexpr int kWarmUpCalls = 50;
  if (argc != 4) return 2;
  const int calls = std::stoi(argv[2]);
  const bool turns_knob = std::string(argv[3]) == "turning";
  Effect effect(argv[1]);

  std::vector<float> samples(kBlock);
  std::vector<double> microseconds;
  microseconds.reserve(calls);
  for (int call = -kWarmUpCalls; call < calls; ++call) {
    for (int64_t i = 0; i < kBlock; ++i)
      samples[i] = static_cast<float>(std::sin(0.05 * static_cast<double>(call * kBlock + i)));
    const auto start = std::chrono::steady_clock::now();
    if (turns_knob && call >= 0) effect.set_gain(1.0 + call % 100 / 100.0);
    effect.process(samples.data());
    const std::chrono::duration<double, std::micro> elapsed = std::chrono::steady_clock::now() - start;
    if (call >= 0) microseconds.push_back(elapsed.count());
  }
  for (const float sample : samples) std::printf("%.9g ", sample);
  std::printf("\n");
  for (const double time : microseconds) std::printf("%.2f ", time);
  return 0;
}
