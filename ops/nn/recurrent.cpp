// RNN, GRU and LSTM. A padded batch is a packed sequence whose steps are all full, and a cell is one step of one layer.
#include "ops/nn/recurrent.h"

#include <modelrun/grad_mode.h>
#include <modelrun/tensor_math.h>

#include "backends/backend.h"
#include "backends/recurrent.h"
#include "core/base/check.h"
#include "core/dispatch/builtin.h"
#include "core/dispatch/context.h"
#include "ops/fused/cached_weight.h"
#include "ops/linalg/matmul.h"
#include "ops/quantized/stored_weight.h"

namespace modelrun {
namespace {

/// The hidden state and, for an LSTM only, the cell state. Their first dimensions are the layers and the batch.
struct State {
  Tensor hidden;
  Tensor memory;

  template <class Function>
  State map(const Function& function) const {
    return {function(hidden), memory.defined() ? function(memory) : Tensor()};
  }
};

struct Network {
  Cell cell;
  int64_t directions = 1;
  /// By layer, and then by direction.
  CachedVector<CellWeights> weights;
  /// Null if the weights may change.
  CachedWeight* cache = nullptr;
};

/// Calls `visit` with each operand that is defined.
template <class Visit>
void for_each_operand(const Network& network, const Tensor& input, const State& state, const Visit& visit) {
  const auto visit_defined = [&](std::initializer_list<const Tensor*> operands) {
    for (const Tensor* operand : operands)
      if (operand->defined()) visit(*operand);
  };
  visit_defined({&input, &state.hidden, &state.memory});
  for (const CellWeights& each : network.weights)
    visit_defined({&each.input, &each.hidden, &each.input_bias, &each.hidden_bias, &each.projection});
}

void check_sizes(const Network& network, int64_t features, int64_t batch, const State& state) {
  const auto expect = [](const Tensor& tensor, std::initializer_list<int64_t> sizes, std::string_view name) {
    MODELRUN_CHECK(!tensor.defined() || std::ranges::equal(tensor.sizes(), sizes), "Expected {} size {}, got {}", name,
                   Shape(sizes), tensor.sizes());
  };
  const int64_t outputs = state.hidden.size(-1);
  const int64_t units = state.memory.defined() ? state.memory.size(-1) : outputs;
  const int64_t width = checked_mul(gate_count(network.cell), units);
  expect(state.hidden, {std::ssize(network.weights), batch, network.weights[0].projection.defined() ? outputs : units},
         "hidden");
  expect(state.memory, {std::ssize(network.weights), batch, units}, "cell state");
  for (int64_t i = 0; i < std::ssize(network.weights); ++i) {
    const CellWeights& weights = network.weights[i];
    expect(weights.input, {width, i < network.directions ? features : network.directions * outputs}, "input weight");
    expect(weights.hidden, {width, outputs}, "hidden weight");
    expect(weights.input_bias, {width}, "input bias");
    expect(weights.hidden_bias, {width}, "hidden bias");
    expect(weights.projection, {outputs, units}, "projection weight");
  }
}

Tensor linear(const Tensor& input, const Tensor& weight, const Tensor& bias) {
  return op<"aten::linear">(input, weight, bias);
}

State composed_step(Cell cell, const CellWeights& weights, const Tensor& from_input, const State& state) {
  const Tensor from_hidden = linear(state.hidden, weights.hidden, weights.hidden_bias);
  const int64_t units = from_input.size(1) / gate_count(cell);
  const auto part = [units](const Tensor& sums, int64_t gate) { return sums.narrow(1, gate * units, units); };
  const auto sum = [&](int64_t gate) { return part(from_input, gate) + part(from_hidden, gate); };
  const auto opening = [&](int64_t gate) { return op<"aten::sigmoid">(sum(gate)); };
  if (cell == Cell::Tanh) return {op<"aten::tanh">(sum(0))};
  if (cell == Cell::Relu) return {op<"aten::relu">(sum(0))};
  if (cell == Cell::Gru) {
    const Tensor candidate = op<"aten::tanh">(part(from_input, 2) + opening(0) * part(from_hidden, 2));
    return {(state.hidden - candidate) * opening(1) + candidate};
  }
  const Tensor memory = opening(1) * state.memory + opening(0) * op<"aten::tanh">(sum(2));
  const Tensor hidden = opening(3) * op<"aten::tanh">(memory);
  return {weights.projection.defined() ? linear(hidden, weights.projection, {}) : hidden, memory};
}

Tensor composed_sweep(Cell cell, const CellWeights& weights, bool backwards, const Tensor& input,
                      const Shape& batch_sizes, State& state) {
  const Tensor from_input = linear(input, weights.input, weights.input_bias);
  const Value steps = invoke<"aten::split_with_sizes">(from_input, batch_sizes);
  TensorList outputs(batch_sizes.size());
  for (size_t turn = 0; turn < outputs.size(); ++turn) {
    const size_t step = backwards ? outputs.size() - 1 - turn : turn;
    const int64_t running = batch_sizes[step], idle = batch_sizes[0] - running;
    const State next = composed_step(cell, weights, steps.items()[step].to_tensor(),
                                     state.map([&](const Tensor& all) { return all.narrow(0, 0, running); }));
    const auto merged = [&](const Tensor& fresh, const Tensor& old) {
      return idle == 0 || !old.defined() ? fresh : op<"aten::cat">(TensorList{fresh, old.narrow(0, running, idle)});
    };
    state = {merged(next.hidden, state.hidden), merged(next.memory, state.memory)};
    outputs[step] = next.hidden;
    check_interrupt();
  }
  return op<"aten::cat">(outputs);
}

/// The network as other operators, for any dtype and device, and for gradients.
Tensor run_composed(const Network& network, Tensor rows, const Shape& batch_sizes, State& state) {
  // Half types compute in float32, as in the fused kernel.
  const auto widened = [](const Tensor& x) { return x.defined() && is_half(x.dtype()) ? x.to(DType::Float32) : x; };
  rows = widened(rows);
  state = state.map(widened);
  TensorList hiddens, memories, outputs;
  for (int64_t i = 0; i < std::ssize(network.weights); ++i) {
    State own = state.map([i](const Tensor& all) { return all.select(0, i); });
    CellWeights weights = network.weights[i];
    for (Tensor* each :
         {&weights.input, &weights.hidden, &weights.input_bias, &weights.hidden_bias, &weights.projection})
      *each = widened(*each);
    outputs.push_back(composed_sweep(network.cell, weights, !outputs.empty(), rows, batch_sizes, own));
    hiddens.push_back(own.hidden);
    memories.push_back(own.memory);
    if (std::ssize(outputs) == network.directions) rows = op<"aten::cat">(std::exchange(outputs, {}), 1);
  }
  state = {op<"aten::stack">(hiddens), state.memory.defined() ? op<"aten::stack">(memories) : Tensor()};
  return rows;
}

struct PreparedNetwork final : RefCounted {
  CachedVector<Ref<PreparedRecurrentLayer>> layers;
};

Tensor run_fused(const RecurrentKernels& kernels, const Network& network, const Tensor& input, const Shape& batch_sizes,
                 State& state) {
  const int64_t directions = network.directions;
  // Rounding weights takes longer than one use of them saves.
  const Rounding rounding =
      network.cache != nullptr ? allowed_rounding(network.weights[0].input.dtype()) : Rounding::None;
  const auto prepare = [&](bool /*is_reused*/) {
    auto prepared = make_ref<PreparedNetwork>();
    for (size_t first = 0; first < network.weights.size(); first += directions)
      prepared->layers.push_back(
          kernels.prepare(network.cell, std::span(network.weights).subspan(first, directions), rounding));
    return prepared;
  };
  const Ref<PreparedNetwork> prepared =
      network.cache != nullptr ? network.cache->get<PreparedNetwork>(prepare) : prepare(false);
  const auto floats = [&](const Shape& sizes) { return empty(sizes, DType::Float32, input.device()); };
  state = state.map([&](const Tensor& initial) -> Tensor { return floats(initial.sizes()).copy_(initial); });
  Tensor rows = input.to(DType::Float32).contiguous();
  for (int64_t i = 0; i < std::ssize(prepared->layers); ++i) {
    check_interrupt();
    const State own = state.map([&](const Tensor& all) { return all.narrow(0, i * directions, directions); });
    Tensor output = floats({rows.size(0), directions * own.hidden.size(2)});
    prepared->layers[i]->run(rows, {batch_sizes.data(), batch_sizes.size()}, own.hidden, own.memory, output);
    rows = std::move(output);
  }
  return rows;
}

/// Returns the last layer's rows, and replaces `state` by the final one.
Tensor run_network(const Network& network, const Tensor& input, const Shape& batch_sizes, State& state) {
  MODELRUN_CHECK(!batch_sizes.empty(), "Expected sequence length to be larger than 0 in RNN");
  check_sizes(network, input.size(1), batch_sizes[0], state);
  const RecurrentKernels* kernels = backend_for(input.device()).recurrent();
  bool fuses = kernels != nullptr;
  for_each_operand(network, input, state, [&](const Tensor& operand) {
    MODELRUN_CHECK(operand.dtype() == input.dtype() || product_dtype(operand.dtype(), input.dtype()),
                   "Input and parameter tensors are not the same dtype, found {} and {}", input.dtype(),
                   operand.dtype());
    fuses &= operand.device() == input.device() && sums_in_float32(operand.dtype()) && operand.numel() > 0 &&
             !(operand.requires_grad() && is_grad_enabled());
  });
  const Tensor rows = fuses ? run_fused(*kernels, network, input, batch_sizes, state)
                            : run_composed(network, input, batch_sizes, state);
  state = state.map([&](const Tensor& final_state) { return final_state.to(input.dtype()); });
  return rows.to(input.dtype());
}

State read_state(Cell cell, const Value& value) {
  if (cell != Cell::Lstm) return {value.to_tensor()};
  MODELRUN_CHECK(value.items().size() == 2, "lstm expects two hidden states");
  return {value.items()[0].to_tensor(), value.items()[1].to_tensor()};
}

void write_state(Call call, size_t first_result, const State& state) {
  call.result(first_result) = state.hidden;
  if (state.memory.defined()) call.result(first_result + 1) = state.memory;
}

/// Reads the six arguments from `params` to `bidirectional`.
void read_layers(Call call, size_t first, const State& state, Network& network) {
  const std::span<const Value> parameters = call[first].items();
  const bool has_biases = call[first + 1].to_bool();
  const int64_t layers = call[first + 2].to_int();
  MODELRUN_CHECK(layers <= 1 || call[first + 3].to_double() == 0 || !call[first + 4].to_bool(),
                 "dropout between recurrent layers is not supported in training mode: call eval() first");
  network.directions = call[first + 5].to_bool() ? 2 : 1;
  const bool projects = state.memory.defined() && state.memory.size(-1) != state.hidden.size(-1);
  const int64_t each = 2 + (has_biases ? 2 : 0) + (projects ? 1 : 0);
  MODELRUN_CHECK(layers > 0 && std::ssize(parameters) == checked_mul(layers, network.directions * each),
                 "got an incorrect number of RNN parameters: {} for {} layers", parameters.size(), layers);
  for (auto own = parameters.begin(); own != parameters.end(); own += each) {
    const auto tensor_if = [&](bool present, int64_t index) { return present ? own[index].to_tensor() : Tensor(); };
    network.weights.push_back({tensor_if(true, 0), tensor_if(true, 1), tensor_if(has_biases, 2),
                               tensor_if(has_biases, 3), tensor_if(projects, each - 1)});
  }
}

void run_padded(Call call, Network network) {
  const Tensor& given = call[0].to_tensor();
  MODELRUN_CHECK(given.dim() == 3, "input must have 3 dimensions, got {}", given.dim());
  const bool batch_first = call[8].to_bool();
  const Tensor input = batch_first ? given.transpose(0, 1) : given;
  State state = read_state(network.cell, call[1]);
  read_layers(call, 2, state, network);
  const Tensor rows = run_network(network, as_rows(input), Shape::filled(input.size(0), input.size(1)), state);
  const Tensor output = rows.reshape({input.size(0), input.size(1), rows.size(1)});
  call.result() = batch_first ? output.transpose(0, 1) : output;
  write_state(call, 1, state);
}

void run_packed(Call call, Network network) {
  const Tensor& data = call[0].to_tensor();
  MODELRUN_CHECK(data.dim() == 2, "packed input must have 2 dimensions, got {}", data.dim());
  State state = read_state(network.cell, call[2]);
  read_layers(call, 3, state, network);
  call.result() = run_network(network, data, read_batch_sizes(call[1].to_tensor(), data.size(0)), state);
  write_state(call, 1, state);
}

void run_cell(Call call, Network network) {
  const Tensor& input = call[0].to_tensor();
  MODELRUN_CHECK(input.dim() == 2, "Expected 2D input, got {}D", input.dim());
  const auto bias = [&](size_t index) { return call[index].is_none() ? Tensor() : call[index].to_tensor(); };
  network.weights.push_back({call[2].to_tensor(), call[3].to_tensor(), bias(4), bias(5)});
  State state = read_state(network.cell, call[1]).map([](const Tensor& each) { return each.unsqueeze(0); });
  run_network(network, input, {input.size(0)}, state);
  write_state(call, 0, state.map([](const Tensor& each) { return each.squeeze(0); }));
}

/// The twin, which a pass emits where the weights never change, also takes their CachedWeight.
void register_with_twin(Cell cell, std::string_view name, std::string_view arguments, std::string_view results,
                        void (*run)(Call, Network)) {
  const OperatorOptions options = any_device(run == run_packed ? Trait::SpansDevices : Trait::SetsStrides);
  register_op(
      fmt::format("aten::{}({}) -> {}", name, arguments, results), [=](Call call) { run(call, {cell}); }, options);
  register_op(
      fmt::format("modelrun::{}({}, Any cache=None) -> {}", name, arguments, results),
      [=](Call call) {
        run(call, {.cell = cell, .cache = &call[call.argument_count() - 1].to_opaque<CachedWeight>()});
      },
      options);
}

void register_cell(Cell cell, std::string_view name) {
  const bool is_lstm = cell == Cell::Lstm;
  const std::string_view state = is_lstm ? "Tensor[] hx" : "Tensor hx";
  const std::string_view results = is_lstm ? "(Tensor, Tensor, Tensor)" : "(Tensor, Tensor)";
  constexpr std::string_view kLayers =
      "Tensor[] params, bool has_biases, int num_layers, float dropout, bool train, bool bidirectional";
  register_with_twin(cell, fmt::format("{}.input", name),
                     fmt::format("Tensor input, {}, {}, bool batch_first", state, kLayers), results, run_padded);
  register_with_twin(cell, fmt::format("{}.data", name),
                     fmt::format("Tensor data, Tensor batch_sizes, {}, {}", state, kLayers), results, run_packed);
  register_with_twin(
      cell, fmt::format("{}_cell", name),
      fmt::format("Tensor input, {}, Tensor w_ih, Tensor w_hh, Tensor? b_ih=None, Tensor? b_hh=None", state),
      is_lstm ? "(Tensor, Tensor)" : "Tensor", run_cell);
}

}  // namespace

MODELRUN_BUILTIN_OPERATORS() {
  register_cell(Cell::Lstm, "lstm");
  register_cell(Cell::Gru, "gru");
  register_cell(Cell::Tanh, "rnn_tanh");
  register_cell(Cell::Relu, "rnn_relu");
}

}  // namespace modelrun
