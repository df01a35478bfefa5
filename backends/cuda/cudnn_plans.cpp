// The only file that includes cudnn-frontend, which is slow to compile.

#include "backends/cuda/cudnn_plans.h"

#include <cudnn_frontend.h>
#include <modelrun/error.h>

#include <span>

namespace modelrun::cuda {
namespace {

namespace fe = cudnn_frontend;
using Dimensions = std::vector<int64_t>;
using Node = std::shared_ptr<fe::graph::Tensor_attributes>;

constexpr int64_t kMaxWorkspace = int64_t{1} << 30U;

/// How a graph names the members of gpu::Buffers.
enum Port : int64_t { kFirst = 1, kSecond, kThird, kBias, kAddend, kOut };

fe::DataType_t cudnn_type(DType dtype) {
  if (dtype == DType::Float32) return fe::DataType_t::FLOAT;
  return dtype == DType::Float16 ? fe::DataType_t::HALF : fe::DataType_t::BFLOAT16;
}

Dimensions first_of(std::span<const int64_t> values, size_t count) { return {values.begin(), values.begin() + count}; }

Dimensions channels_last_strides(const Dimensions& sizes) {
  Dimensions strides(sizes.size(), 1);
  int64_t stride = sizes[1];
  for (size_t dim = sizes.size(); dim-- > 2;) strides[dim] = std::exchange(stride, stride * sizes[dim]);
  strides[0] = stride;
  return strides;
}

/// One of the engines that were built for a graph.
class GraphPlan final : public CudnnPlan {
 public:
  GraphPlan(std::shared_ptr<const fe::graph::Graph> graph, int64_t index, int64_t workspace_bytes)
      : graph_(std::move(graph)), index_(index), workspace_bytes_(workspace_bytes) {}

  size_t workspace_bytes() const override { return static_cast<size_t>(workspace_bytes_); }

  std::string engine_name() const override {
    std::string name;
    return graph_->get_plan_name_at_index(index_, name).is_good() ? name : "";
  }

  void run(cudnnHandle_t handle, const gpu::Buffers& buffers) const override {
    std::unordered_map<int64_t, void*> addresses{{kFirst, buffers.operands[0]}, {kSecond, buffers.operands[1]},
                                                 {kThird, buffers.operands[2]}, {kBias, buffers.bias},
                                                 {kAddend, buffers.addend},     {kOut, buffers.out}};
    std::erase_if(addresses, [](const auto& entry) { return entry.second == nullptr; });
    fe::error_t status = graph_->execute_plan_at_index(handle, addresses, buffers.workspace, index_);
    if (status.is_bad()) throw Error("cuDNN failed: " + status.get_message());
  }

 private:
  std::shared_ptr<const fe::graph::Graph> graph_;
  int64_t index_;
  int64_t workspace_bytes_;
};

class GraphBuilder {
 public:
  GraphBuilder(DType dtype, int architecture) : type_(cudnn_type(dtype)) {
    // Each node copies these settings when it is added.
    graph_.set_sm_version(architecture)
        .set_io_data_type(type_)
        .set_intermediate_data_type(fe::DataType_t::FLOAT)
        .set_compute_data_type(fe::DataType_t::FLOAT);
  }

  fe::graph::Graph& graph() { return graph_; }

  Node input(Port port, const Dimensions& sizes, const Dimensions& strides) {
    return graph_.tensor(
        fe::graph::Tensor_attributes().set_uid(port).set_dim(sizes).set_stride(strides).set_data_type(type_));
  }
  Node image(Port port, const Dimensions& sizes) { return input(port, sizes, channels_last_strides(sizes)); }
  Node heads(Port port, const gpu::HeadLayout& layout) {
    return input(port, first_of(layout.sizes, 4), first_of(layout.strides, 4));
  }
  void output(const Node& node, const Dimensions& sizes, const Dimensions& strides) {
    node->set_output(true).set_uid(kOut).set_dim(sizes).set_stride(strides).set_data_type(type_);
  }

  /// The first engines without the `barred` notes that can be built.
  gpu::Plans build(const CudnnTarget& target, const std::vector<fe::NumericalNote_t>& barred, int most,
                   std::string* refusal) {
    const auto passes = [&](fe::error_t status) {
      if (status.is_bad() && refusal != nullptr) *refusal = status.get_message();
      return status.is_good();
    };
    if (target.handle == nullptr) {
      const auto properties = std::make_shared<fe::DeviceProperties>();
      if (!passes(properties->deserialize({target.description.begin(), target.description.end()}))) return {};
      graph_.set_device_properties(properties);
    }
    if (!passes(graph_.validate()) ||
        !passes(target.handle != nullptr ? graph_.build_operation_graph(target.handle)
                                         : graph_.build_operation_graph()) ||
        !passes(graph_.create_execution_plans({fe::HeurMode_t::A, fe::HeurMode_t::FALLBACK}))) {
      return {};
    }
    graph_.deselect_numeric_notes(barred).deselect_workspace_greater_than(kMaxWorkspace);
    if (!passes(graph_.check_support())) return {};
    gpu::Plans plans;
    for (int64_t index = 0; index < graph_.get_execution_plan_count() && std::ssize(plans) < most; ++index) {
      int64_t bytes = 0;
      if (!passes(graph_.build_plan_at_index(index)) || !passes(graph_.get_workspace_size_plan_at_index(index, bytes)))
        continue;
      plans.push_back(std::make_shared<GraphPlan>(owner_, index, bytes));
      // A second choice is not worth the second that compiling it would take.
      graph_.deselect_behavior_notes({fe::BehaviorNote_t::RUNTIME_COMPILATION});
    }
    // This finishes what cudnn-frontend prepares for running any of them.
    return !plans.empty() && passes(graph_.build_plans()) ? plans : gpu::Plans();
  }

 private:
  fe::DataType_t type_;
  const std::shared_ptr<fe::graph::Graph> owner_ = std::make_shared<fe::graph::Graph>();
  fe::graph::Graph& graph_ = *owner_;
};

template <class Attributes>
Attributes window_of(const gpu::ConvolutionProblem& problem) {
  const size_t axes = problem.rank - 2;
  return Attributes()
      .set_pre_padding(first_of(problem.padding, axes))
      .set_post_padding(first_of(problem.end_padding, axes))
      .set_stride(first_of(problem.stride, axes))
      .set_dilation(first_of(problem.dilation, axes));
}

fe::graph::Pointwise_attributes pointwise(fe::PointwiseMode_t mode) {
  return fe::graph::Pointwise_attributes().set_mode(mode);
}

std::vector<fe::NumericalNote_t> barred_notes(const gpu::ConvolutionProblem& problem) {
  using enum fe::NumericalNote_t;
  // A transform would spread one NaN or infinity over its whole tile.
  std::vector<fe::NumericalNote_t> notes{DOWN_CONVERT_INPUTS, REDUCED_PRECISION_REDUCTION, NONDETERMINISTIC, FFT,
                                         WINOGRAD};
  // On float32, tensor cores mean TF32.
  if (problem.dtype == DType::Float32 && !problem.allow_tf32) notes.push_back(TENSOR_CORE);
  return notes;
}

}  // namespace

gpu::Plans plan_convolution(const CudnnTarget& target, const gpu::ConvolutionProblem& problem, int most,
                            std::string* refusal) {
  // Any other fusion would have a kernel compiled for each shape, which takes far longer than a pass of ours.
  const bool is_precompiled =
      problem.fusion.has_bias && !problem.transposed && problem.fusion.function != gpu::Fusion::Function::GeluTanh;
  if (problem.fusion != gpu::Fusion() && !is_precompiled) return {};
  GraphBuilder builder(problem.dtype, target.architecture);
  fe::graph::Graph& graph = builder.graph();
  const Dimensions sizes = first_of(problem.output, problem.rank);
  const Dimensions strides = channels_last_strides(sizes);
  const Node input = builder.image(kFirst, first_of(problem.input, problem.rank));
  const Node weight = builder.image(kSecond, first_of(problem.weight, problem.rank));

  // cuDNN finds the groups from the sizes. A transposed convolution is a plain one's gradient for its input.
  Node result = problem.transposed
                    ? graph.conv_dgrad(input, weight, window_of<fe::graph::Conv_dgrad_attributes>(problem))
                    : graph.conv_fprop(input, weight, window_of<fe::graph::Conv_fprop_attributes>(problem));
  result->set_dim(sizes).set_stride(strides);

  // The precompiled engines take only this order.
  const auto add = pointwise(fe::PointwiseMode_t::ADD);
  if (problem.fusion.has_addend) result = graph.pointwise(result, builder.image(kAddend, sizes), add);
  if (problem.fusion.has_bias) {
    Dimensions per_channel(problem.rank, 1);
    per_channel[1] = sizes[1];
    result = graph.pointwise(result, builder.image(kBias, per_channel), add);
  }
  if (problem.fusion.function == gpu::Fusion::Function::Relu) {
    result = graph.pointwise(result, pointwise(fe::PointwiseMode_t::RELU_FWD));
  }
  builder.output(result, sizes, strides);
  return builder.build(target, barred_notes(problem), most, refusal);
}

gpu::Plans plan_attention(const CudnnTarget& target, const gpu::AttentionProblem& problem, std::string* refusal) {
  GraphBuilder builder(problem.dtype, target.architecture);
  auto attributes = fe::graph::SDPA_attributes().set_generate_stats(false).set_attn_scale(problem.scale);
  if (problem.causal) {
    attributes.set_diagonal_alignment(fe::DiagonalAlignment_t::TOP_LEFT).set_diagonal_band_right_bound(0);
  }
  if (problem.has_bias) attributes.set_bias(builder.heads(kBias, problem.bias));
  const auto results = builder.graph().sdpa(builder.heads(kFirst, problem.query), builder.heads(kSecond, problem.key),
                                            builder.heads(kThird, problem.value), attributes);
  builder.output(results[0], first_of(problem.out.sizes, 4), first_of(problem.out.strides, 4));
  return builder.build(target, {}, 1, refusal);
}

}  // namespace modelrun::cuda
