// The input's share of every step is one large product. What remains is a small product for each step, whose speed
// is that of reading the hidden weights, so each thread keeps the same units throughout and their weights in its cache.
#include "backends/recurrent.h"

#include <algorithm>

#include "backends/cpu/cpu_backend.h"
#include "backends/cpu/gemm/gemm.h"
#include "backends/cpu/threading/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/recurrent/recurrent.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h must come first.
#include <hwy/highway.h>

#include "backends/cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace modelrun::cpu::HWY_NAMESPACE {
namespace {

/// Advances `count` units of one sequence. The two sums have their gates `gate_stride` apart.
void update_units(Cell cell, const float* from_input, const float* from_hidden, int64_t gate_stride, int64_t count,
                  const float* previous, float* memory, float* next) {
  for (int64_t unit = 0; unit < count; unit += Lanes::kCount) {
    const int64_t rest = count - unit;
    const auto part = [&](const float* sums, int64_t gate)
                          HWY_ATTR { return Lanes::load(sums + gate * gate_stride + unit, rest); };
    const auto sum = [&](int64_t gate) HWY_ATTR { return part(from_input, gate) + part(from_hidden, gate); };
    const auto opening = [&](int64_t gate) HWY_ATTR { return formula::Sigmoid::of(sum(gate)); };
    if (cell == Cell::Lstm) {
      const Lanes remembered = opening(1) * Lanes::load(memory + unit, rest) + opening(0) * tanh(sum(2));
      remembered.store(memory + unit, rest);
      (opening(3) * tanh(remembered)).store(next + unit, rest);
    } else if (cell == Cell::Gru) {
      const Lanes candidate = tanh(part(from_input, 2) + opening(0) * part(from_hidden, 2));
      ((Lanes::load(previous + unit, rest) - candidate) * opening(1) + candidate).store(next + unit, rest);
    } else {
      (cell == Cell::Tanh ? tanh(sum(0)) : maximum(sum(0), Lanes(0.0F))).store(next + unit, rest);
    }
  }
}

}  // namespace
}  // namespace modelrun::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace modelrun::cpu {

HWY_EXPORT(update_units);

namespace {

/// One of several equal shares of something.
struct Share {
  int64_t index = 0;
  int64_t count = 1;

  Range of(int64_t total) const { return Range{0, total}.piece(index, count); }
  /// The columns of its share of a matrix's panels.
  Range columns_of(const GemmWeight& weight) const {
    const auto column = [&](int64_t panel) {
      return std::min(panel * tile_kernels().panel_width, weight.matrix.columns);
    };
    const Range panels = of(weight.panel_count());
    return {column(panels.begin), column(panels.end)};
  }
  void multiply(const Gemm& product, int32_t* rounded) const {
    gemm_panels(product, of(product.b->panel_count()), rounded);
  }
};

Tensor as_floats(const Tensor& bias) { return bias.defined() ? bias.to(DType::Float32).contiguous() : bias; }
const float* floats_from(const Tensor& bias, int64_t first) {
  return bias.defined() ? bias.data<const float>() + first : nullptr;
}

class RecurrentLayer final : public PreparedRecurrentLayer {
 public:
  RecurrentLayer(Cell cell, std::span<const CellWeights> directions, Rounding rounding);

  void run(const Tensor& input, std::span<const int64_t> batch_sizes, const Tensor& hidden, const Tensor& memory,
           const Tensor& output) const override;

 private:
  struct Direction {
    GemmWeight input;
    /// One for each gate, so that a range of panels is the same range of units in all of them.
    std::array<GemmWeight, gate_count(Cell::Lstm)> hidden;
    std::optional<GemmWeight> projection;
    Tensor input_bias;
    Tensor hidden_bias;
  };
  class Sweep;

  Cell cell_;
  int64_t units_;
  /// The size of the hidden state, which differs from `units_` when there is a projection.
  int64_t outputs_;
  /// The most that a row of any step's product needs.
  int64_t rounded_words_ = 0;
  CachedVector<Direction> directions_;
};

/// One direction's way through the sequences.
class RecurrentLayer::Sweep {
 public:
  Sweep(const RecurrentLayer& layer, int64_t direction, const Tensor& input, std::span<const int64_t> batch_sizes,
        const Tensor& hidden, const Tensor& memory, const Tensor& output)
      : layer_(layer),
        weights_(layer.directions_[direction]),
        backwards_(direction == 1),
        batch_sizes_(batch_sizes),
        batch_(batch_sizes.front()),
        total_rows_(input.size(0)),
        width_(weights_.input.matrix.columns),
        scratch_(empty({(total_rows_ + batch_) * width_ + batch_ * (2 * layer.outputs_ + layer.units_)})),
        rounded_(layer.rounded_words_ > 0 ? empty({thread_count() * batch_ * layer.rounded_words_}, DType::Int32)
                                          : Tensor()),
        from_input_(scratch_.data<float>()),
        from_hidden_(from_input_ + total_rows_ * width_),
        states_(from_hidden_ + batch_ * width_),
        unprojected_(states_ + 2 * batch_ * layer.outputs_),
        final_hidden_(hidden.data<float>() + direction * batch_ * layer.outputs_),
        memory_(memory.defined() ? memory.data<float>() + direction * batch_ * layer.units_ : unprojected_),
        output_(output.data<float>() + direction * layer.outputs_),
        output_stride_(output.size(1)) {
    for (const int64_t copy : {0, 1})
      std::copy_n(final_hidden_, batch_ * layer.outputs_, states_ + copy * batch_ * layer.outputs_);
    gemm({.rows = total_rows_,
          .a = input.data<const float>(),
          .a_stride = input.size(1),
          .b = &weights_.input,
          .c = from_input_,
          .c_stride = width_,
          .epilogue = {.bias = floats_or_null(weights_.input_bias)}});
  }

  /// Threads that share the units must be one parallel region's whole team. Throws nothing.
  void run(Share sequences, Share units) const {
    const int64_t steps = std::ssize(batch_sizes_);
    const int64_t size = layer_.outputs_;
    const int64_t first = sequences.of(batch_).begin;
    const auto [first_output, last_output] =
        units.columns_of(weights_.projection ? *weights_.projection : weights_.hidden[0]);
    int64_t boundary = backwards_ ? total_rows_ : 0;
    for (int64_t turn = 0; turn < steps; ++turn) {
      const int64_t step = backwards_ ? steps - 1 - turn : turn;
      const int64_t step_row = backwards_ ? boundary - batch_sizes_[step] : boundary;
      boundary += backwards_ ? -batch_sizes_[step] : batch_sizes_[step];
      const int64_t last = std::min(sequences.of(batch_).end, batch_sizes_[step]);
      if (last <= first) continue;
      float* const next = states_ + (turn + 1) % 2 * batch_ * size;
      advance(first, last, units, from_input_ + step_row * width_, states_ + turn % 2 * batch_ * size, next);

      const int64_t continuing = turn + 1 == steps ? 0 : batch_sizes_[backwards_ ? step : step + 1];
      for (int64_t row = first; row < last; ++row) {
        const std::span<const float> own(next + row * size + first_output, next + row * size + last_output);
        std::ranges::copy(own, output_ + (step_row + row) * output_stride_ + first_output);
        if (row >= continuing) std::ranges::copy(own, final_hidden_ + row * size + first_output);
      }
      if (units.count > 1 && turn + 1 < steps) barrier();
    }
  }

 private:
  /// One step of the sequences from `first` up to `last`.
  void advance(int64_t first, int64_t last, Share units, const float* from_input, const float* previous,
               float* next) const {
    const int64_t size = layer_.outputs_;
    const int64_t unit_count = layer_.units_;
    int32_t* const rounded = rounded_.defined() ? reinterpret_cast<int32_t*>(rounded_.raw_data()) +
                                                      (units.index * batch_ + first) * layer_.rounded_words_
                                                : nullptr;
    for (int64_t gate = 0; gate < gate_count(layer_.cell_); ++gate) {
      units.multiply({.rows = last - first,
                      .a = previous + first * size,
                      .a_stride = size,
                      .b = &weights_.hidden[gate],
                      .c = from_hidden_ + first * width_ + gate * unit_count,
                      .c_stride = width_,
                      .epilogue = {.bias = floats_from(weights_.hidden_bias, gate * unit_count)}},
                     rounded);
    }
    const auto [first_unit, last_unit] = units.columns_of(weights_.hidden[0]);
    float* const activations = weights_.projection ? unprojected_ : next;
    for (int64_t row = first; row < last; ++row) {
      const int64_t sums = row * width_ + first_unit;
      const int64_t state = row * unit_count + first_unit;
      HWY_DYNAMIC_DISPATCH(update_units)(layer_.cell_, from_input + sums, from_hidden_ + sums, unit_count,
                                         last_unit - first_unit, previous + state, memory_ + state,
                                         activations + state);
    }
    if (!weights_.projection) return;
    if (units.count > 1) barrier();
    units.multiply({.rows = last - first,
                    .a = unprojected_ + first * unit_count,
                    .a_stride = unit_count,
                    .b = &*weights_.projection,
                    .c = next + first * size,
                    .c_stride = size},
                   rounded);
  }

  const RecurrentLayer& layer_;
  const Direction& weights_;
  bool backwards_;
  std::span<const int64_t> batch_sizes_;
  int64_t batch_;
  int64_t total_rows_;
  /// The units of all gates.
  int64_t width_;
  Tensor scratch_;
  /// For integer products: [thread that shares the units][sequence][words].
  Tensor rounded_;
  float* from_input_;
  float* from_hidden_;
  /// Two hidden states that take turns, so that no thread writes what another still reads.
  float* states_;
  float* unprojected_;
  float* final_hidden_;
  /// Only an LSTM touches it.
  float* memory_;
  float* output_;
  int64_t output_stride_;
};

RecurrentLayer::RecurrentLayer(Cell cell, std::span<const CellWeights> directions, Rounding rounding)
    : cell_(cell), units_(directions[0].hidden.size(0) / gate_count(cell)), outputs_(directions[0].hidden.size(1)) {
  const auto pack_transposed = [&](const Tensor& weight) {
    return GemmWeight({.values = weight.transpose(0, 1), .format = {weight.dtype()}, .rounding = rounding}, true);
  };
  for (const CellWeights& weights : directions) {
    Direction& packed = directions_.emplace_back();
    packed.input = pack_transposed(weights.input);
    // A product with half weights may allocate, and nothing between two barriers may throw.
    const Tensor hidden = weights.hidden.to(DType::Float32);
    for (int64_t gate = 0; gate < gate_count(cell); ++gate)
      packed.hidden[gate] = pack_transposed(hidden.narrow(0, gate * units_, units_));
    if (weights.projection.defined()) packed.projection = pack_transposed(weights.projection.to(DType::Float32));
    for (const GemmWeight& gate : packed.hidden) rounded_words_ = std::max(rounded_words_, gate.rounded_words());
    if (packed.projection) rounded_words_ = std::max(rounded_words_, packed.projection->rounded_words());
    packed.input_bias = as_floats(weights.input_bias);
    packed.hidden_bias = as_floats(weights.hidden_bias);
  }
}

void RecurrentLayer::run(const Tensor& input, std::span<const int64_t> batch_sizes, const Tensor& hidden,
                         const Tensor& memory, const Tensor& output) const {
  const int64_t directions = std::ssize(directions_);
  CachedVector<Sweep> sweeps;
  sweeps.reserve(directions);
  for (int64_t i = 0; i < directions; ++i) sweeps.emplace_back(*this, i, input, batch_sizes, hidden, memory, output);

  // Threads either share each step's units and meet at a barrier, or take whole sequences and never wait. The second
  // way has every thread read all the weights, so it is for weights that fit in one core's cache.
  constexpr int64_t kWeightsInCache = 128 * 1024;
  constexpr int64_t kProductsWorthAThread = int64_t{1} << 20;
  constexpr int64_t kRowsPerRead = 16;
  constexpr int64_t kSequencesWorthAThread = 4;
  const int64_t batch = batch_sizes.front();
  const int64_t weights = gate_count(cell_) * units_ * outputs_;
  const int64_t step_cost = (batch + kRowsPerRead) * weights;
  const int64_t threads = thread_count();
  const int64_t team = std::min({threads, directions_[0].hidden[0].panel_count(), step_cost / kProductsWorthAThread});
  const int64_t groups = std::max<int64_t>(std::min(threads / directions, batch / kSequencesWorthAThread), 1);
  if (team > 1 && (weights > kWeightsInCache || team > groups * directions)) {
    parallel_region(static_cast<int>(team), [&](int thread, int members) {
      for (const Sweep& sweep : sweeps) sweep.run({}, {thread, members});
    });
  } else {
    const int64_t task_cost = std::ssize(batch_sizes) * step_cost / groups;
    parallel_for(groups * directions, 2 * kProductsWorthAThread / task_cost, [&](int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task) sweeps[task / groups].run({task % groups, groups}, {});
    });
  }
}

class CpuRecurrentKernels final : public RecurrentKernels {
 public:
  Ref<PreparedRecurrentLayer> prepare(Cell cell, std::span<const CellWeights> directions,
                                      Rounding rounding) const override {
    return make_ref<RecurrentLayer>(cell, directions, rounding);
  }
};

}  // namespace

const RecurrentKernels& recurrent_kernels() {
  static const CpuRecurrentKernels instance;
  return instance;
}

}  // namespace modelrun::cpu
#endif
