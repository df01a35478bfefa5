// The plug-in's entry point, and its devices, memory and streams.

#include "backends/gpu/driver.h"

#include <cuda.h>

#include <cstring>
#include <optional>

#include "backends/cuda/check.h"
#include "backends/cuda/cublas_plans.h"
#include "backends/cuda/cudnn_plans.h"
#include "backends/cuda/kernels.h"

namespace modelrun::cuda {
namespace {

constexpr int kOldestArchitecture = 80;

void check(cudnnStatus_t status, const char* task) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  throw Error(std::string("cuDNN could not ") + task + ": " + cudnnGetErrorString(status));
}
using cuda::check;

/// The driver's own calls, found through the runtime so that the plug-in loads where there is no driver.
struct ContextCalls {
  template <class Function>
  static Function find(const char* name) {
    void* function = nullptr;
    check(cudaGetDriverEntryPointByVersion(name, &function, CUDART_VERSION / 1000 * 1000, cudaEnableDefault),
          "find the driver's calls");
    if (function == nullptr) throw Error(std::string("the NVIDIA driver has no ") + name);
    return reinterpret_cast<Function>(function);
  }

  const decltype(&cuCtxGetCurrent) get_current = find<decltype(&cuCtxGetCurrent)>("cuCtxGetCurrent");
  const decltype(&cuCtxSetCurrent) set_current = find<decltype(&cuCtxSetCurrent)>("cuCtxSetCurrent");
};

const ContextCalls& context_calls() {
  static const ContextCalls calls;
  return calls;
}

/// Makes a device the thread's current one while it lives. Other libraries share that setting. It is the context that
/// is put back, and that may be none: selecting the previous device would make a context on it.
class DeviceScope {
 public:
  explicit DeviceScope(int device) {
    if (context_calls().get_current(&previous_) != CUDA_SUCCESS) throw Error("CUDA could not find the current context");
    check(cudaSetDevice(device), "select the device");
  }
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope() { context_calls().set_current(previous_); }

 private:
  CUcontext previous_ = nullptr;
};

/// Frees something of a device's. On a thread with no context, CUDA would otherwise make one on the first device.
template <class Release>
void release_on(int device, const Release& release) noexcept {
  try {
    const DeviceScope scope(device);
    check(release(), "free a resource");
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
    // The device has failed, which its next use will say, or the process is ending.
  }
}

/// Owns a handle, which is a pointer.
template <class Handle, auto Destroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, std::integral_constant<decltype(Destroy), Destroy>>;

template <class Handle, class Create>
Handle created(const char* task, const Create& create) {
  Handle handle = nullptr;
  check(create(&handle), task);
  return handle;
}

int architecture_of(int device) {
  int major = 0;
  int minor = 0;
  check(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device), "ask about the device");
  check(cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, device), "ask about the device");
  if (10 * major + minor < kOldestArchitecture) {
    throw Error("cannot use cuda:" + std::to_string(device) + ": its compute capability is " + std::to_string(major) +
                "." + std::to_string(minor) + ", and modelrun needs 8.0");
  }
  return 10 * major + minor;
}

class CudaGraph final : public gpu::Graph {
 public:
  CudaGraph(int device, cudaGraphExec_t executable) : device_(device), executable_(executable) {}
  CudaGraph(const CudaGraph&) = delete;
  CudaGraph& operator=(const CudaGraph&) = delete;
  ~CudaGraph() override {
    release_on(device_, [this] { return cudaGraphExecDestroy(executable_); });
  }

  cudaGraphExec_t executable() const { return executable_; }

 private:
  int device_;
  cudaGraphExec_t executable_;
};

class CudaQueue final : public gpu::Queue {
 public:
  /// The device must be current. The stream is non-blocking, since otherwise any other thread's use of the default
  /// stream would be an error while this one captures.
  explicit CudaQueue(int device)
      : device_(device),
        architecture_(architecture_of(device)),
        stream_(created<cudaStream_t>(
            "make a stream", [](auto* made) { return cudaStreamCreateWithFlags(made, cudaStreamNonBlocking); })),
        default_stream_mark_(created<cudaEvent_t>(
            "make an event", [](auto* made) { return cudaEventCreateWithFlags(made, cudaEventDisableTiming); })),
        cublas_(created<cublasLtHandle_t>("start", cublasLtCreate)),
        cudnn_(created<cudnnHandle_t>("start", cudnnCreate)) {
    check(cudnnSetStream(cudnn_.get(), stream()), "take a stream");
  }

  void enter() override {
    selected_.emplace(device_);
    check(cudaEventRecord(default_stream_mark_.get(), cudaStreamLegacy), "mark the default stream");
    check(cudaStreamWaitEvent(stream(), default_stream_mark_.get(), 0), "wait for the default stream");
  }
  void leave() noexcept override { selected_.reset(); }
  void finish() override { check(cudaStreamSynchronize(stream()), "finish its work"); }
  void* native_handle() override { return stream(); }

  void launch(size_t kernel, gpu::Grid grid, const void* parameters) override {
    check(cuda::launch(stream(), kernel, grid, parameters), "launch a kernel");
  }

  void copy(void* destination, const void* source, size_t bytes) override {
    check(cudaMemcpyAsync(destination, source, bytes, cudaMemcpyDefault, stream()), "copy memory");
  }

  size_t sort(const gpu::SortTask& task, void* workspace, size_t workspace_bytes) override {
    check(cuda::sort(stream(), task, workspace, workspace_bytes), "sort");
    return workspace_bytes;
  }

  gpu::Plans plans(const gpu::Problem& problem, int most) override {
    if (const auto* product = std::get_if<gpu::MatmulProblem>(&problem))
      return CublasPlan::make(cublas_.get(), *product, most);
    const CudnnTarget target{.handle = cudnn_.get(), .architecture = architecture_};
    const auto* convolution = std::get_if<gpu::ConvolutionProblem>(&problem);
    return convolution != nullptr ? plan_convolution(target, *convolution, most)
                                  : plan_attention(target, std::get<gpu::AttentionProblem>(problem));
  }

  void run(const gpu::Plan& plan, const gpu::Buffers& buffers) override {
    if (const auto* product = dynamic_cast<const CublasPlan*>(&plan))
      return product->run(cublas_.get(), stream(), buffers);
    static_cast<const CudnnPlan&>(plan).run(cudnn_.get(), buffers);
  }

  /// The relaxed mode allows cudaMalloc meanwhile, on this thread and on others.
  void begin_capture() override {
    check(cudaStreamBeginCapture(stream(), cudaStreamCaptureModeRelaxed), "begin a capture");
  }

  std::unique_ptr<gpu::Graph> end_capture() noexcept override {
    cudaGraph_t captured = nullptr;
    cudaGraphExec_t executable = nullptr;
    const bool is_made = cudaStreamEndCapture(stream(), &captured) == cudaSuccess &&
                         cudaGraphInstantiate(&executable, captured, 0) == cudaSuccess;
    if (captured != nullptr) cudaGraphDestroy(captured);
    if (!is_made) {
      cudaGetLastError();
      return nullptr;
    }
    return std::make_unique<CudaGraph>(device_, executable);
  }

  void replay(const gpu::Graph& graph) override {
    check(cudaGraphLaunch(static_cast<const CudaGraph&>(graph).executable(), stream()), "launch a graph");
  }

  double time_replay(const gpu::Graph& graph) override {
    const auto mark = [&] {
      Owned<cudaEvent_t, &cudaEventDestroy> event(
          created<cudaEvent_t>("make an event", [](auto* made) { return cudaEventCreate(made); }));
      check(cudaEventRecord(event.get(), stream()), "note the time");
      return event;
    };
    const auto start = mark();
    replay(graph);
    const auto end = mark();
    finish();
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, start.get(), end.get()), "read the time");
    return milliseconds / 1e3;
  }

 private:
  cudaStream_t stream() const { return stream_.get(); }

  const int device_;
  const int architecture_;
  const Owned<cudaStream_t, &cudaStreamDestroy> stream_;
  const Owned<cudaEvent_t, &cudaEventDestroy> default_stream_mark_;
  const Owned<cublasLtHandle_t, &cublasLtDestroy> cublas_;
  const Owned<cudnnHandle_t, &cudnnDestroy> cudnn_;
  std::optional<DeviceScope> selected_;
};

class CudaDriver final : public gpu::Driver {
 public:
  int device_count() override {
    int version = 0;
    int count = 0;
    const cudaError_t status = cudaGetDeviceCount(&count);
    if (status == cudaSuccess && count > 0) return count;
    if (status == cudaSuccess || status == cudaErrorNoDevice) throw Error("the NVIDIA driver finds no device");
    if (status == cudaErrorStubLibrary || cudaDriverGetVersion(&version) != cudaSuccess || version == 0) {
      throw Error("no NVIDIA driver is installed");
    }
    if (status == cudaErrorInsufficientDriver) {
      throw Error("the NVIDIA driver is too old: it is for CUDA " + std::to_string(version / 1000) + ", not " +
                  std::to_string(CUDART_VERSION / 1000));
    }
    throw Error(std::string("the NVIDIA driver does not start: ") + cudaGetErrorString(status));
  }

  size_t memory_bytes(int device) override {
    const DeviceScope scope(device);
    size_t available = 0;
    size_t total = 0;
    check(cudaMemGetInfo(&available, &total), "ask about the memory");
    return total;
  }

  std::unique_ptr<gpu::Queue> make_queue(int device) override {
    const DeviceScope scope(device);
    return std::make_unique<CudaQueue>(device);
  }

  void* allocate(int device, size_t bytes) override {
    const DeviceScope scope(device);
    void* block = nullptr;
    const cudaError_t status = cudaMalloc(&block, bytes);
    if (status == cudaErrorMemoryAllocation) {
      cudaGetLastError();
      return nullptr;
    }
    check(status, "allocate memory");
    return block;
  }

  void free(int device, void* block) noexcept override {
    release_on(device, [block] { return cudaFree(block); });
  }

  /// With unified addressing, which every supported device has, mapped memory has one address on both sides.
  void* allocate_shared(int device, size_t bytes) override {
    const DeviceScope scope(device);
    void* block = nullptr;
    check(cudaHostAlloc(&block, bytes, cudaHostAllocMapped | cudaHostAllocPortable), "allocate pinned memory");
    return block;
  }
};

}  // namespace
}  // namespace modelrun::cuda

modelrun::gpu::Driver* modelrun_gpu_driver(const char* version) {
  static auto* const driver = new modelrun::cuda::CudaDriver;
  return std::strcmp(version, MODELRUN_VERSION) == 0 ? driver : nullptr;
}
