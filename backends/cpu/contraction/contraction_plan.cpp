#include "backends/cpu/contraction/contraction_plan.h"

#include <algorithm>

#include "core/base/rounding.h"

namespace modelrun::cpu {
namespace {

using Dimension = ContractionPlan::Dimension;
using Dimensions = CachedVector<Dimension>;
using Offsets = ContractionPlan::Offsets;
using Role = ContractionPlan::Loop::Role;

constexpr size_t kOut = ContractionPlan::kOut;
/// The most elements in all the buffers, for each lane; and the most rows or terms.
constexpr int64_t kMaxTileElements = 1536;
/// What the buffers hold when there is a choice, in vectors: half of the first-level cache.
constexpr int64_t kBufferVectors = 320;
constexpr int64_t kMaxBufferedWidth = 256;
constexpr int64_t kMaxWidth = 2048;
constexpr int64_t kColumnsOfAPiece = 16;
constexpr int64_t kMinSummedLanes = 16;

int64_t longest_stride(const Dimension& dimension) { return std::ranges::max(dimension.strides); }

/// Without the dimensions of size 1, and with neighbours merged. Those with the shortest strides come first.
Dimensions dimensions_of(const std::array<const Tensor*, 3>& operands) {
  Dimensions all;
  for (int64_t back = 1; back <= operands[kOut]->dim(); ++back) {
    Dimension each;
    for (size_t which = 0; which < operands.size(); ++which) {
      const int64_t dim = operands[which]->dim() - back;
      const int64_t size = dim < 0 ? 1 : operands[which]->sizes()[dim];
      each.size = std::max(each.size, size);
      each.strides[which] = size > 1 ? operands[which]->strides()[dim] : 0;
    }
    if (each.size > 1) all.push_back(each);
  }
  std::ranges::sort(all, {}, longest_stride);
  Dimensions merged;
  for (const Dimension& outer : all) {
    const auto inner = std::ranges::find_if(merged, [&](const Dimension& each) {
      return std::ranges::equal(each.strides, outer.strides, [&](int64_t a, int64_t b) { return a * each.size == b; });
    });
    if (inner == merged.end()) {
      merged.push_back(outer);
    } else {
      inner->size *= outer.size;
    }
  }
  if (std::ranges::all_of(merged, &Dimension::is_summed)) merged.push_back({1, {1, 1, 1}});
  return merged;
}

/// The dimensions shared out for one choice of the lanes.
class Tiling {
 public:
  Tiling(const Dimensions& dimensions, size_t across, int64_t lane_count)
      : lanes_(dimensions[across]), lane_count_(lane_count) {
    const bool can_broadcast = !lanes_.is_summed();
    is_buffered_ = {lanes_.strides[0] != 1 && !(can_broadcast && lanes_.strides[0] == 0 && lanes_.strides[1] != 0),
                    lanes_.strides[1] != 1 && !(can_broadcast && lanes_.strides[1] == 0), lanes_.strides[kOut] > 1};
    for (size_t index = 0; index < dimensions.size(); ++index) {
      if (index != across && dimensions[index].is_summed()) inner_.push_back(dimensions[index]);
    }
    // A short sum is always added up in order, so that its rounding does not depend on the size of the batch.
    is_possible_ = fits() && !(lanes_.is_summed() && lanes_.size < kMinSummedLanes);
    for (size_t index = 0; index < dimensions.size() && is_possible_; ++index) {
      if (index == across || dimensions[index].is_summed() || dimensions[index].size == 1) continue;
      inner_.push_back(dimensions[index]);
      if (fits()) continue;
      outer_.push_back(inner_.back());
      inner_.pop_back();
    }
  }

  bool is_possible() const { return is_possible_; }

  /// Roughly, in cycles.
  double cost() const {
    constexpr double kPerTile = 40, kPerResult = 4, kPerHorizontalSum = 8, kPerTransposedRow = 3;
    const auto vectors = static_cast<double>(divide_up(lanes_.size, lane_count_));
    const auto tiles = static_cast<double>(divide_up(lanes_.size, width()));
    const auto results = static_cast<double>(count(false));
    double cost = vectors * results * static_cast<double>(count(true) + 1) +
                  tiles * results * (lanes_.is_summed() ? kPerHorizontalSum : kPerResult);
    for (size_t which = 0; which < is_buffered_.size(); ++which) {
      if (!is_buffered_[which]) continue;
      const int64_t run = contiguous_run(which);
      const int64_t runs = elements(which) / run * divide_up(run, lane_count_);
      cost += vectors * static_cast<double>(runs * lane_count_) * (run == 1 ? 1 : kPerTransposedRow) + tiles * kPerTile;
    }
    for (const Dimension& each : outer_) cost *= static_cast<double>(each.size);
    return cost;
  }

  ContractionPlan plan() const {
    ContractionPlan plan{.lanes = lanes_, .width = width()};
    Dimensions inner = inner_;
    for (size_t which = 0; which < is_buffered_.size(); ++which) {
      if (is_buffered_[which]) lay_out_buffer(which, inner, plan);
    }
    for (const Dimension& each : outer_) plan.loops.push_back({each});
    if (buffered_elements() == 0 && !outer_.empty()) {
      // With no buffer to bound it, a tile can take in a piece of a long dimension.
      plan.loops[0] = {outer_[0], kColumnsOfAPiece, Role::Columns};
      plan.columns = outer_[0];
    } else if (count(false) > 1) {
      const auto longest =
          std::ranges::max_element(inner, {}, [](const Dimension& each) { return each.is_summed() ? 0 : each.size; });
      plan.columns = *longest;
      inner.erase(longest);
    }
    if (!lanes_.is_summed()) plan.loops.push_back({lanes_, plan.width, Role::Lanes});
    std::ranges::sort(plan.loops, {}, [](const auto& loop) { return longest_stride(loop.dimension); });
    plan.rows = plan.terms = {Offsets{}};
    for (const Dimension& each : inner) extend(each.is_summed() ? plan.terms : plan.rows, each);
    plan.broadcasts = !is_buffered_[1] && lanes_.strides[1] == 0;
    return plan;
  }

 private:
  /// Repeats the list for each further step along the dimension.
  static void extend(CachedVector<Offsets>& list, const Dimension& dimension) {
    const size_t count = list.size();
    list.resize(count * dimension.size);
    for (size_t index = count; index < list.size(); ++index)
      std::ranges::transform(list[index - count], dimension.strides, list[index].begin(), std::plus());
  }

  int64_t count(bool summed) const {
    int64_t product = 1;
    for (const Dimension& each : inner_) product *= each.is_summed() == summed ? each.size : 1;
    return product;
  }

  int64_t elements(size_t which) const {
    int64_t product = 1;
    for (const Dimension& each : inner_) product *= each.strides[which] != 0 ? each.size : 1;
    return product;
  }

  int64_t buffered_elements() const {
    int64_t total = 0;
    for (size_t which = 0; which < is_buffered_.size(); ++which) total += is_buffered_[which] ? elements(which) : 0;
    return total;
  }

  bool fits() const { return std::max({count(false), count(true), buffered_elements()}) <= kMaxTileElements; }

  int64_t contiguous_run(size_t which) const {
    for (int64_t run = 1;;) {
      const auto next = std::ranges::find(inner_, run, [&](const Dimension& each) { return each.strides[which]; });
      if (next == inner_.end()) return run;
      run *= next->size;
    }
  }

  int64_t width() const {
    const int64_t buffered = buffered_elements();
    const int64_t room =
        buffered == 0 ? kMaxWidth : std::clamp(kBufferVectors / buffered * lane_count_, lane_count_, kMaxBufferedWidth);
    return std::min(room, round_up(lanes_.size, lane_count_));
  }

  /// Finds the operand's runs, and makes its strides in `inner` those of its buffer.
  void lay_out_buffer(size_t which, Dimensions& inner, ContractionPlan& plan) const {
    std::ranges::sort(inner, {}, [&](const Dimension& each) { return each.strides[which]; });
    CachedVector<Offsets> places{Offsets{}};
    for (Dimension& each : inner) {
      if (each.strides[which] == 0) continue;
      const int64_t stride = std::ssize(places) * plan.width;
      extend(places, each);
      each.strides[which] = stride;
    }
    CachedVector<ContractionPlan::Run>& runs = plan.runs[which];
    for (int64_t element = 0; element < std::ssize(places); ++element) {
      const int64_t offset = places[element][which];
      if (runs.empty() || runs.back().length == lane_count_ || runs.back().offset + runs.back().length != offset)
        runs.push_back({offset, element, 0});
      ++runs.back().length;
    }
    plan.buffered[which] = std::ssize(places) * plan.width;
  }

  Dimension lanes_;
  int64_t lane_count_;
  std::array<bool, 3> is_buffered_{};
  bool is_possible_ = false;
  Dimensions inner_;
  Dimensions outer_;
};

}  // namespace

std::optional<ContractionPlan> ContractionPlan::make(const Tensor& a, const Tensor& b, const Tensor& out,
                                                     int64_t lane_count) {
  Dimensions dimensions = dimensions_of({&a, &b, &out});
  std::optional<size_t> best;
  double lowest_cost = 0;
  for (size_t across = 0; across < dimensions.size(); ++across) {
    const Tiling tiling(dimensions, across, lane_count);
    if (!tiling.is_possible() || (best && tiling.cost() >= lowest_cost)) continue;
    best = across;
    lowest_cost = tiling.cost();
  }
  if (!best) return std::nullopt;
  // Only the second factor is ever broadcast.
  const bool is_swapped = dimensions[*best].strides[0] == 0;
  for (Dimension& each : dimensions) {
    if (is_swapped) std::swap(each.strides[0], each.strides[1]);
  }
  ContractionPlan plan = Tiling(dimensions, *best, lane_count).plan();
  plan.is_swapped = is_swapped;
  return plan;
}

}  // namespace modelrun::cpu
