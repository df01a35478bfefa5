#pragma once

#include <memory>
#include <vector>

#include "backends/gpu/problems.h"

/// All that the GPU backend asks of a plug-in, which links nothing of modelrun's. A failure is thrown as an Error.
namespace modelrun::gpu {

/// A library's way to do one Problem. Only the queue that made it may run it.
class Plan {
 public:
  virtual ~Plan() = default;
  virtual size_t workspace_bytes() const = 0;
};

using Plans = std::vector<std::shared_ptr<const Plan>>;

/// The work that a queue captured, with its addresses.
class Graph {
 public:
  virtual ~Graph() = default;
};

/// Blocks of threads.
struct Grid {
  int64_t blocks = 1;
  int threads = 1;
};

/// A stable sort of pairs by the low `key_bits` of their keys, from the first of each two arrays into the second.
struct SortTask {
  uint64_t* keys[2];
  int64_t* values[2];
  int64_t count;
  int key_bits;
};

/// A stream, with its own library handles. One thread uses it at a time, between enter() and leave().
/// Work happens in order, at any time up to the end of finish().
class Queue {
 public:
  virtual ~Queue() = default;

  /// Selects the device for this thread, and puts later work behind what the device's default stream holds now.
  virtual void enter() = 0;
  virtual void leave() noexcept = 0;
  virtual void finish() = 0;
  /// The cudaStream_t.
  virtual void* native_handle() = 0;

  /// `kernel` is a place in AllKernels, and `parameters` an object of that type, which is copied at once.
  virtual void launch(size_t kernel, Grid grid, const void* parameters) = 0;
  /// Either side may be on the host, or on another device.
  virtual void copy(void* destination, const void* source, size_t bytes) = 0;

  /// Returns the workspace that it needs, and when given a null one does nothing else.
  virtual size_t sort(const SortTask& task, void* workspace, size_t workspace_bytes) = 0;

  /// Up to `most`, with the one that the library expects to be fastest first. None if it cannot do the problem.
  virtual Plans plans(const Problem& problem, int most) = 0;
  virtual void run(const Plan& plan, const Buffers& buffers) = 0;

  /// Between these, work is recorded and not done. finish() and copies with the host are then not allowed.
  virtual void begin_capture() = 0;
  /// Null if the capture failed, as it does when another thread waits for the whole device meanwhile.
  virtual std::unique_ptr<Graph> end_capture() noexcept = 0;
  virtual void replay(const Graph& graph) = 0;
  /// Replays it, waits, and returns the seconds that it took on the device.
  virtual double time_replay(const Graph& graph) = 0;
};

/// Thread-safe, and never destroyed.
class Driver {
 public:
  virtual ~Driver() = default;

  /// At least 1. Otherwise it throws, saying whether the driver or the device is missing.
  virtual int device_count() = 0;
  virtual size_t memory_bytes(int device) = 0;
  virtual std::unique_ptr<Queue> make_queue(int device) = 0;

  /// Aligned to 256 bytes. Null when the device is full.
  virtual void* allocate(int device, size_t bytes) = 0;
  virtual void free(int device, void* block) noexcept = 0;
  /// Host memory that kernels reach at the same address. It is never freed.
  virtual void* allocate_shared(int device, size_t bytes) = 0;
};

}  // namespace modelrun::gpu

/// The one symbol that a plug-in exports. It returns null unless `version` is the release that it was built with.
extern "C" MODELRUN_API modelrun::gpu::Driver* modelrun_gpu_driver(const char* version);
