#include <array>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "tests/gpu/simulated/simulated.h"

namespace modelrun::simulated {
namespace {

constexpr size_t kWorkspaceBytes = 1000;
constexpr int kBrokenRank = 1;
constexpr int kFastestRank = 2;
using Memories = std::array<Memory, 2>;

bool is_failing(std::string_view part) {
  const char* failing = secure_getenv("MODELRUN_SIMULATED_FAILURE");
  return failing != nullptr && failing == part;
}

struct WorkList final : gpu::Graph {
  std::vector<Work> items;
  double seconds = 0;
};

class DeferringQueue final : public gpu::Queue {
 public:
  DeferringQueue(Memories& memories, int device) : memories_(memories), device_(device) {}

  void enter() override { require(!std::exchange(is_entered_, true), "one user of a queue at a time"); }
  void leave() noexcept override { is_entered_ = false; }
  void* native_handle() override { return this; }

  void finish() override {
    require(!captured_, "no waiting during a capture");
    for (const Work& work : std::exchange(pending_, {})) {
      Memory::Access access(memories_.at(device_));
      work(access);
      access.check_guards();
    }
  }

  void launch(size_t kernel, gpu::Grid grid, const void* parameters) override {
    add(kernel_work(kernel, grid, parameters));
  }

  void copy(void* destination, const void* source, size_t bytes) override {
    require(!captured_, "no copying with the host during a capture");
    add([this, destination, source, bytes](Memory::Access& own) {
      Memory::Access other(memories_.at(1 - device_));
      std::memcpy(other(own(destination)), other(own(source)), bytes);
      other.check_guards();
    });
  }

  size_t sort(const gpu::SortTask& task, void* workspace, size_t workspace_bytes) override {
    if (workspace == nullptr) return kWorkspaceBytes;
    require(workspace_bytes == kWorkspaceBytes, "the workspace that it asked for");
    add([workspace](Memory::Access& access) { std::memset(access(workspace), 1, kWorkspaceBytes); });
    add(sort_work(task));
    return kWorkspaceBytes;
  }

  gpu::Plans plans(const gpu::Problem& problem, int most) override {
    require(!captured_, "no planning during a capture");
    gpu::Plans made;
    for (int rank = 0; rank < (is_failing("heuristics") ? most : 1); ++rank) {
      const std::shared_ptr<const gpu::Plan> plan = simulated::plan(problem);
      if (!plan) break;
      own_plans_[plan.get()] = rank;
      made.push_back(plan);
    }
    return made;
  }
  void run(const gpu::Plan& plan, const gpu::Buffers& buffers) override {
    require(own_plans_.contains(&plan), "a plan that this queue made");
    const int rank = own_plans_[&plan];
    require(!is_failing("plan") && rank != kBrokenRank, "that plans be allowed to run");
    require(!is_failing("plans but the fastest") || rank == kFastestRank, "the fastest plan");
    add(plan_work(plan, buffers));
    if (captured_) captured_->seconds += rank == kFastestRank ? 1 : 2;
  }

  void begin_capture() override { captured_ = std::make_unique<WorkList>(); }
  std::unique_ptr<gpu::Graph> end_capture() noexcept override {
    if (is_failing("capture")) captured_.reset();
    return std::move(captured_);
  }
  void replay(const gpu::Graph& graph) override {
    for (const Work& work : static_cast<const WorkList&>(graph).items) add(work);
  }
  double time_replay(const gpu::Graph& graph) override {
    replay(graph);
    finish();
    return static_cast<const WorkList&>(graph).seconds;
  }

 private:
  void add(Work work) {
    require(is_entered_, "enter() before any work");
    (captured_ ? captured_->items : pending_).push_back(std::move(work));
  }

  Memories& memories_;
  int device_;
  bool is_entered_ = false;
  /// With their places among the choices for a problem.
  std::map<const gpu::Plan*, int> own_plans_;
  std::vector<Work> pending_;
  std::unique_ptr<WorkList> captured_;
};

class SimulatedDriver final : public gpu::Driver {
 public:
  int device_count() override { return static_cast<int>(memories_.size()); }
  size_t memory_bytes(int /*device*/) override { return Memory::kCapacity; }
  std::unique_ptr<gpu::Queue> make_queue(int device) override {
    return std::make_unique<DeferringQueue>(memories_, device);
  }
  void* allocate(int device, size_t bytes) override { return memories_.at(device).allocate(bytes); }
  void free(int device, void* block) noexcept override { memories_[device].free(block); }
  void* allocate_shared(int /*device*/, size_t bytes) override { return ::operator new(bytes); }

 private:
  Memories memories_;
};

}  // namespace
}  // namespace modelrun::simulated

modelrun::gpu::Driver* modelrun_gpu_driver(const char* version) {
  static auto* const driver = new modelrun::simulated::SimulatedDriver;
  return std::strcmp(version, MODELRUN_VERSION) == 0 ? driver : nullptr;
}
