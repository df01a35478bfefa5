#include "backends/gpu/merging_queue.h"

#include <modelrun/error.h>

#include <utility>

#include "backends/gpu/kernel_list.h"
#include "backends/gpu/kernels/sequence.h"
#include "backends/gpu/kernels/team.h"

namespace modelrun::gpu {

MergingQueue::MergingQueue(std::unique_ptr<Queue> inner)
    : inner_(std::move(inner)), held_(std::make_unique<Sequence>()) {}

MergingQueue::~MergingQueue() = default;

bool MergingQueue::has_merged() const { return held_->part_count > 1; }

void MergingQueue::enter() {
  may_hold_ = true;
  inner_->enter();
}

void* MergingQueue::native_handle() {
  may_hold_ = false;
  return flushed().native_handle();
}

void MergingQueue::launch(size_t kernel, Grid grid, const void* parameters) {
  const auto holds = [&]<class Kernel>(Kernel Sequence::Part::* member, Sequence::Kind kind) {
    if (kernel != AllKernels::place_of<Kernel>()) return false;
    const Kernel& given = *static_cast<const Kernel*>(parameters);
    if (given.count > Sequence::kMaxCount) return false;
    if (held_->part_count == Sequence::kMaxParts) flushed();
    if (held_->part_count == 0) {
      first_kernel_ = kernel;
      first_grid_ = grid;
      max_count_ = 0;
    }
    max_count_ = std::max(max_count_, given.count);
    held_->kinds[held_->part_count] = kind;
    std::construct_at(&(held_->parts[held_->part_count++].*member), given);
    return true;
  };
  using Part = Sequence::Part;
  using Kind = Sequence::Kind;
  const bool is_held =
      may_hold_ && (holds(&Part::float_map, Kind::FloatMap) || holds(&Part::integer_map, Kind::IntegerMap) ||
                    holds(&Part::transfer, Kind::Transfer) || holds(&Part::progression, Kind::Progression));
  if (!is_held) flushed().launch(kernel, grid, parameters);
}

std::unique_ptr<Graph> MergingQueue::end_capture() noexcept {
  try {
    return flushed().end_capture();
  } catch (const Error&) {
    inner_->end_capture();
    return nullptr;
  }
}

Queue& MergingQueue::flushed() {
  if (held_->part_count == 0) return *inner_;
  const Sequence sequence = std::exchange(*held_, Sequence());
  if (sequence.part_count == 1) {
    inner_->launch(first_kernel_, first_grid_, sequence.parts);
  } else {
    const auto lanes = static_cast<int>(std::min<int64_t>(round_up(max_count_, kWarpLanes), Sequence::kMaxLanes));
    inner_->launch(AllKernels::place_of<Sequence>(), {1, lanes}, &sequence);
  }
  return *inner_;
}

}  // namespace modelrun::gpu
