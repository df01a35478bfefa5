// What only C++ can see of the GPU backend. These run on the simulated GPU.

#include <modelrun/gpu.h>

#include <thread>

#include "backends/backend.h"
#include "backends/elementwise.h"
#include "backends/gpu/stream.h"
#include "backends/gpu/walks.h"
#include "tests/runtime/packages.h"

namespace modelrun::gpu {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;

constexpr Device kGpu(DeviceType::Cuda);

Module module_calling(const std::string& operation) {
  Module module = load(testing::package_of(
      {{"forward(test.Net self, Tensor x) -> Tensor",
        "graph(%self : test.Net, %x : Tensor):\n  %y : Tensor = " + operation + "(%x)\n  return (%y)"}}));
  return module.to(kGpu);
}

TEST(GpuStream, ACustomKernelGetsTheCallsStreamAndIsNeverCaptured) {
  static std::vector<void*> streams;
  const auto on_gpu = [](const Tensor& x) {
    streams.push_back(current_stream());
    return x + 2;
  };
  register_op("test::on_stream(Tensor x) -> Tensor", [](const Tensor& x) { return x + 1; },
              {.effects = Effects::Pure, .cuda = Kernel(on_gpu)});
  const Module module = module_calling("test::on_stream");
  for (int call = 0; call < 4; ++call) {
    EXPECT_THAT(module.forward({ones({2}, DType::Float32, kGpu)}).to_tensor().to_vector<float>(), Each(3));
  }
  EXPECT_EQ(call_op("test::on_stream", {ones({1}, DType::Float32, kGpu)}).to_tensor().item<float>(), 3);
  EXPECT_EQ(call_op("test::on_stream", {ones({1})}).to_tensor().item<float>(), 2);
  EXPECT_EQ(streams.size(), 5);
  EXPECT_THAT(streams, Each(::testing::NotNull()));
  EXPECT_ERROR(current_stream(), "registers as `cuda`");
}

TEST(GpuStream, ACustomOperatorWithNoGpuKernelGoesThroughTheCpu) {
  register_op("test::first(Tensor x) -> Tensor", [](const Tensor& x) { return full({1}, *x.data<const float>()); });
  const uint64_t before = counters().host_fallbacks;
  const Tensor result = module_calling("test::first").forward({full({2}, 7, DType::Float32, kGpu)}).to_tensor();
  EXPECT_EQ(result.device(), kGpu);
  EXPECT_EQ(result.item<float>(), 7);
  EXPECT_EQ(counters().host_fallbacks, before + 1);
}

TEST(GpuStream, ThreadsInCallsHaveStreamsOfTheirOwn) {
  with_stream(kGpu, [](Stream& /*stream*/) {
    void* other = nullptr;
    std::thread([&] { with_stream(kGpu, [&](Stream& /*stream*/) { other = current_stream(); }); }).join();
    EXPECT_NE(other, current_stream());
  });
}

TEST(GpuAllocator, ABlockIsNotReusedWhileAnotherStreamMayReadIt) {
  Tensor shared = full({1000}, 5, DType::Float32, kGpu);
  Tensor sum;
  with_stream(kGpu, [&](Stream& /*stream*/) {
    sum = shared + 1;
    std::thread([&] {
      shared = {};
      for (int turn = 0; turn < 8; ++turn) full({1000}, -1, DType::Float32, kGpu);
    }).join();
  });
  EXPECT_THAT(sum.to_vector<float>(), Each(6));
}

TEST(GpuAllocator, AStreamReusesItsOwnTemporariesAtOnce) {
  with_stream(kGpu, [](Stream& /*stream*/) {
    const void* first = zeros({777}, DType::Float32, kGpu).raw_data();
    EXPECT_EQ(zeros({777}, DType::Float32, kGpu).raw_data(), first);
  });
}

TEST(GpuAllocator, TheCacheIsBoundedAndGivesWayWhenTheDeviceIsFull) {
  constexpr int64_t kMegabyte = 1 << 20;
  release_gpu_cache();
  for (int64_t size = 1; size <= 120; ++size) empty({size * kMegabyte}, DType::UInt8, kGpu);
  EXPECT_LE(gpu_usage().bytes_cached, (256 + 128) * kMegabyte);
  const size_t in_use = gpu_usage().bytes_in_use;
  EXPECT_EQ(empty({880 * kMegabyte}, DType::UInt8, kGpu).numel(), 880 * kMegabyte);
  EXPECT_ERROR(empty({2000 * kMegabyte}, DType::UInt8, kGpu), "out of memory on cuda:0");
  EXPECT_EQ(gpu_usage().bytes_in_use, in_use);
  EXPECT_EQ(gpu_usage().bytes_cached, 0);
}

TEST(GpuElementwise, AProgramMayKeepMoreResultsThanThereAreRegisters) {
  std::vector<Step> steps;
  steps.reserve(11);
  for (uint8_t k = 0; k < 6; ++k) steps.push_back({Math::Multiply, {0, static_cast<uint8_t>(k + 1)}});
  for (size_t k = 1; k < 6; ++k) steps.push_back({Math::Add, {result_of(k == 1 ? 0 : k + 4), result_of(k)}});
  const Tensor x = tensor<float>({1, 2}).to(kGpu);
  const std::vector<Operand> inputs{x, 1.0, 10.0, 100.0, 1e3, 1e4, 1e5};
  backend_for(kGpu).elementwise().evaluate(steps, DType::Float32, inputs, x);
  EXPECT_THAT(x.to_vector<float>(), ElementsAre(111111, 222222));
}

TEST(GpuWalks, AnOperationTooLargeForOneWalkIsCoveredExactly) {
  constexpr int64_t kRows = 70'001;
  std::byte origin{};
  const WalkedOperand bytes{{&origin, DType::UInt8, 1}, {kRows, 1}};
  int64_t covered = 0;
  for_each_walk({kRows, kRows}, {&bytes, 1}, [&](Walk walk, std::span<Strided> operands) {
    EXPECT_EQ(reinterpret_cast<uintptr_t>(operands[0].array.data) - reinterpret_cast<uintptr_t>(&origin), covered);
    EXPECT_LT(place_count(walk), int64_t{1} << 31);
    covered += place_count(walk);
  });
  EXPECT_EQ(covered, kRows * kRows);
}

}  // namespace
}  // namespace modelrun::gpu
