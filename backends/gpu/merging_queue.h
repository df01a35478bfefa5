#pragma once

#include "backends/gpu/driver.h"

namespace modelrun::gpu {

struct Sequence;

/// Holds back small launches that follow each other, such as those that keep a decoder's cache, and hands them to the
/// driver's queue as one. Anything else that is asked of it sends them first.
class MergingQueue final : public Queue {
 public:
  explicit MergingQueue(std::unique_ptr<Queue> inner);
  MergingQueue(const MergingQueue&) = delete;
  MergingQueue& operator=(const MergingQueue&) = delete;
  ~MergingQueue() override;

  /// Whether the last launch() joined an earlier one.
  bool has_merged() const;

  void enter() override;
  void leave() noexcept override { inner_->leave(); }
  void finish() override { flushed().finish(); }
  /// The caller may launch on it at any time, so nothing is held back until the next enter().
  void* native_handle() override;
  void launch(size_t kernel, Grid grid, const void* parameters) override;
  void copy(void* destination, const void* source, size_t bytes) override {
    flushed().copy(destination, source, bytes);
  }
  size_t sort(const SortTask& task, void* workspace, size_t workspace_bytes) override {
    return flushed().sort(task, workspace, workspace_bytes);
  }
  Plans plans(const Problem& problem, int most) override { return inner_->plans(problem, most); }
  void run(const Plan& plan, const Buffers& buffers) override { flushed().run(plan, buffers); }
  void begin_capture() override { flushed().begin_capture(); }
  std::unique_ptr<Graph> end_capture() noexcept override;
  void replay(const Graph& graph) override { flushed().replay(graph); }
  double time_replay(const Graph& graph) override { return flushed().time_replay(graph); }

 private:
  Queue& flushed();

  const std::unique_ptr<Queue> inner_;
  const std::unique_ptr<Sequence> held_;
  /// The launch that the first held part would have been.
  size_t first_kernel_ = 0;
  Grid first_grid_;
  int64_t max_count_ = 0;
  bool may_hold_ = true;
};

}  // namespace modelrun::gpu
