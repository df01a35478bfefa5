#include "backends/cpu/convolution/integer_direct.h"

#include <numeric>

#include "backends/cpu/convolution/panels.h"

namespace modelrun::cpu::convolution {
namespace {

/// Weights that stay in the second-level cache allow small blocks of pixels. Others must be fetched rarely.
constexpr int64_t kCachedBytes = int64_t{384} << 10U;
constexpr int64_t kSmallBlock = 8 * kTileRows;
constexpr int64_t kLargeBlock = 40 * kTileRows;
/// Windows to gather before they are rounded, which the first-level cache holds.
constexpr int64_t kGatheredFloats = 6144;
constexpr int64_t kMaxGatheredRows = 16;

/// Whether rounding a window takes far less time than it saves. Costs are in multiplications of float vectors.
bool is_faster(const Filter& filter, int64_t depth, bool takes_bytes) {
  constexpr int64_t kRoundingAVector = 4;
  constexpr int64_t kGatheringAVector = 4;
  constexpr int64_t kStartingARow = 16;
  constexpr int64_t kScalingAVector = 2;
  const TileKernels& kernels = tile_kernels();
  const int64_t outputs = kernels.vectors(filter.group_outputs());
  const int64_t each = kRoundingAVector + (is_pointwise(filter.window()) ? 0 : kGatheringAVector);
  const int64_t cost = kernels.vectors(depth) * each + kStartingARow + outputs * kScalingAVector;
  const int64_t saved = depth * outputs * (takes_bytes ? 3 : 2) / 4;
  return filter.group_outputs() >= kernels.lanes && saved > 2 * cost;
}

/// The taps of each phase. Empty if some phase has none.
std::vector<std::vector<int64_t>> taps_by_phase(const Filter& filter) {
  const Window window = filter.window();
  std::vector<std::vector<int64_t>> phases;
  if (!filter.geometry.transposed) {
    std::vector<int64_t>& taps = phases.emplace_back(volume(window.kernel));
    std::iota(taps.begin(), taps.end(), 0);
  } else if (std::ranges::equal(window.stride, window.kernel, std::less_equal())) {
    for_each_index(window.stride, [&](const Extent& first) {
      std::vector<int64_t>& taps = phases.emplace_back();
      for_each_transposed_tap(window, first, [&](int64_t tap, const Extent& /*position*/) { taps.push_back(tap); });
    });
  }
  if (std::ranges::any_of(phases, &std::vector<int64_t>::empty)) phases.clear();
  return phases;
}

class IntegerWorker {
 public:
  IntegerWorker(const Phase& phase, const FloatEpilogue& epilogue, int64_t row_words)
      : phase_(phase),
        epilogue_(epilogue),
        gathered_(thread_scratch(kGatheredFloats + kSegmentStep + kLargeBlock * row_words)),
        rounded_{reinterpret_cast<int32_t*>(gathered_ + kGatheredFloats + kSegmentStep), row_words},
        is_matrix_(phase.tap_offsets.size() == 1 && phase.lowest == phase.highest && phase.input.batch == 1 &&
                   phase.size == Extent{1, 1, phase.interior_pixels_from({})} && phase.output_step[2] == 1) {}

  void locate(Range pixels) {
    count_ = pixels.size();
    Cursor cursor = Cursor::at(pixels.begin, phase_.size);
    for (int64_t row = 0; row < (is_matrix_ ? 1 : count_); ++row, cursor.advance(1, phase_.size))
      places_[row] = phase_.place_of(cursor);
    for (int64_t row = 0; is_matrix_ && row < count_; ++row) {
      output_offsets_[row] = places_[0].output_offset + row * phase_.output.channels;
    }
  }

  void multiply(const IntegerWeight& weight, int64_t group, Range panels) {
    const int64_t width = tile_kernels().panel_width;
    const int64_t first = panels.begin * width;
    Destination destination{phase_.output.data, output_offsets_, group * weight.columns() + first,
                            std::min(panels.end * width, weight.columns()) - first, epilogue_};
    for (int64_t segment = 0; segment < weight.segment_count(); ++segment) {
      const Range range = weight.segment(segment);
      const int64_t first_input = group * phase_.depth;
      int64_t count = count_;
      if (is_matrix_) {
        weight.round(segment, phase_.input.data + places_[0].input_offset + first_input + range.begin,
                     phase_.input_step[2] * phase_.input.channels, count, rounded_);
      } else {
        count = put_padding_last(range);
        round_windows(weight, segment, first_input, count);
      }
      destination.row_offsets = output_offsets_;
      if (count > 0) weight.multiply(segment, rounded_, count, panels.begin, destination);
      destination.row_offsets += count;
      if (count < count_) weight.skip(segment, count_ - count, panels.begin, destination);
    }
  }

 private:
  /// Orders the rows, and returns how many have some input in this range of their windows.
  int64_t put_padding_last(Range range) {
    const int64_t first_tap = range.begin / phase_.depth, end_tap = divide_up(range.end, phase_.depth);
    int64_t front = 0, back = count_;
    for (const Phase::Place& place : std::span(places_, count_)) {
      int64_t tap = first_tap;
      while (tap < end_tap && phase_.input_at(place, tap) == nullptr) ++tap;
      const int64_t row = tap < end_tap ? front++ : --back;
      ordered_[row] = &place;
      output_offsets_[row] = place.output_offset;
    }
    return front;
  }

  void round_windows(const IntegerWeight& weight, int64_t segment, int64_t first_input, int64_t count) {
    const Range range = weight.segment(segment);
    const int64_t stride = round_up(range.size(), kSegmentStep);
    const int64_t batch = std::min(kGatheredFloats / stride, kMaxGatheredRows);
    list_runs(range, first_input);
    const auto gather = rounding_kernels().gather;
    for (int64_t first = 0; first < count; first += batch) {
      const int64_t rows = std::min(batch, count - first);
      for (int64_t row = 0; row < rows; ++row) {
        const Phase::Place& place = *ordered_[first + row];
        if (place.has_all_taps) {
          gather(phase_.input.data + place.input_offset, joined_runs_, gathered_ + row * stride);
        } else {
          gather_at_edge(place, range.begin / phase_.depth, gathered_ + row * stride);
        }
      }
      weight.round(segment, gathered_, stride, rows, rounded_.from(first));
    }
  }

  void list_runs(Range range, int64_t first_input) {
    runs_.clear();
    joined_runs_.clear();
    for (int64_t tap = range.begin / phase_.depth, k = range.begin; k < range.end; k = ++tap * phase_.depth) {
      const WindowRun run{phase_.tap_offsets[tap] + first_input + k - tap * phase_.depth,
                          std::min((tap + 1) * phase_.depth, range.end) - k};
      runs_.push_back(run);
      if (!joined_runs_.empty() && joined_runs_.back().offset + joined_runs_.back().length == run.offset) {
        joined_runs_.back().length += run.length;
      } else {
        joined_runs_.push_back(run);
      }
    }
  }

  void gather_at_edge(const Phase::Place& place, int64_t tap, float* row) const {
    for (const auto [offset, length] : runs_) {
      row = phase_.input_at(place, tap++) != nullptr
                ? std::copy_n(phase_.input.data + (place.input_offset + offset), length, row)
                : std::fill_n(row, length, 0.0F);
    }
  }

  const Phase& phase_;
  const FloatEpilogue& epilogue_;
  float* const gathered_;
  const RoundedRows rounded_;
  /// Whether the windows are runs of memory at even steps, which need no gathering.
  const bool is_matrix_;
  /// Those of one segment: one for each tap, and the same with neighbours joined.
  CachedVector<WindowRun> runs_;
  CachedVector<WindowRun> joined_runs_;

  // The located block.
  int64_t count_ = 0;
  Phase::Place places_[kLargeBlock];
  // Its rows, in the order in which a segment takes them.
  const Phase::Place* ordered_[kLargeBlock];
  int64_t output_offsets_[kLargeBlock];
};

}  // namespace

std::vector<IntegerWeight> pack_integer_filter(const Filter& filter) {
  const bool takes_bytes = filter.rounding == Rounding::Bytes && IntegerWeight::takes(kByteWeights);
  if (filter.rounding == Rounding::None || !IntegerWeight::takes({})) return {};
  const std::vector<std::vector<int64_t>> phases = taps_by_phase(filter);
  const int64_t outputs = filter.weight.size(0);
  const int64_t inputs = filter.weight.size(1);
  const int64_t whole_depth = filter.weight.numel() / outputs;
  if (phases.empty() || !is_faster(filter, whole_depth / std::ssize(phases), takes_bytes)) return {};

  Filter source = filter;
  const Tensor scales = filter.scale.defined() ? filter.scale : ones({outputs});
  if (takes_bytes) source.scale = {};
  const Tensor buffer = empty({whole_depth, outputs});
  auto* all = buffer.data<float>();
  source.pack(0, outputs, outputs, all);

  // Most taps of a widely dilated window may lie in the padding, and only whole segments are skipped.
  constexpr int64_t kWideDilation = 4, kShortSegment = 256;
  const bool is_spread = std::ranges::max(filter.window().dilation) >= kWideDilation && phases[0].size() > 1;
  const int64_t max_segment = is_spread ? std::clamp(inputs, kShortSegment, kMaxSegmentDepth) : kMaxSegmentDepth;

  std::vector<IntegerWeight> weights;
  const int64_t width = tile_kernels().panel_width;
  const int64_t columns = filter.group_outputs();
  for (const std::vector<int64_t>& taps : phases) {
    for (int64_t first_output = 0; first_output < outputs; first_output += columns) {
      const auto read = [&](int64_t first, int64_t count, float* panel) {
        for (const int64_t tap : taps) {
          for (int64_t row = tap * inputs; row < (tap + 1) * inputs; ++row, panel += width) {
            std::copy_n(all + row * outputs + first_output + first, count, panel);
          }
        }
      };
      std::optional<IntegerWeight> weight =
          IntegerWeight::pack({std::ssize(taps) * inputs,
                               columns,
                               read,
                               takes_bytes ? kByteWeights : WeightFormat(),
                               {floats_or_null(scales) + first_output, DType::Float32, 1, columns, columns, 1},
                               max_segment});
      if (!weight) return {};
      weights.push_back(std::move(*weight));
    }
  }
  return weights;
}

void convolve_integers(std::span<const IntegerWeight> groups, const Phase& phase, const FloatEpilogue& epilogue,
                       int thread, int threads) {
  const int64_t panels = groups[0].panel_count();
  const int64_t all_panels = std::ssize(groups) * panels;
  const Share share = share_of(phase.pixels(), all_panels, kRowCost, kPanelCost, thread, threads);
  const Range pixels{share.first_row, share.last_row};
  if (pixels.size() == 0) return;
  const bool is_cached = groups[0].bytes() * (share.last_panel - share.first_panel) <= kCachedBytes * panels;
  const int64_t blocks = divide_up(pixels.size(), is_cached ? kSmallBlock : kLargeBlock);
  IntegerWorker worker(phase, epilogue, groups[0].row_words());
  for (int64_t block = 0; block < blocks; ++block) {
    worker.locate(pixels.piece(block, blocks));
    for (int64_t group = share.first_panel / panels; group * panels < share.last_panel; ++group) {
      worker.multiply(groups[group], group,
                      {std::max<int64_t>(share.first_panel - group * panels, 0),
                       std::min(share.last_panel - group * panels, panels)});
    }
  }
}

}  // namespace modelrun::cpu::convolution
