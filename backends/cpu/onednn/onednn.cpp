#include "backends/cpu/onednn/onednn.h"

#include <list>
#include <map>
#include <set>

#include "backends/cpu/threading/parallel.h"
#include "core/dispatch/context.h"

namespace modelrun::cpu::onednn {
namespace {

/// A prepared kernel keeps about 0.4 MB, and a large image model needs about a hundred.
constexpr size_t kCachedPrimitives = 256;

dnnl::stream& thread_stream() {
  thread_local dnnl::stream stream(engine());
  return stream;
}

std::string_view intern(const char* name) {
  static ForkSafeMutex mutex;
  static std::set<std::string, std::less<>> names;
  const std::lock_guard lock(mutex);
  return *names.emplace(name).first;
}

/// Drops the least recently used. Threads that are still running a dropped primitive keep it alive.
class PrimitiveCache {
 public:
  using Entry = std::shared_ptr<const Primitive>;

  std::optional<Entry> find(const ProblemKey& key) {
    const std::lock_guard lock(mutex_);
    const auto found = index_.find(key);
    if (found == index_.end()) return std::nullopt;
    recent_.splice(recent_.begin(), recent_, found->second);
    return found->second->second;
  }

  void insert(const ProblemKey& key, const Entry& entry) {
    const std::lock_guard lock(mutex_);
    if (index_.contains(key)) return;
    recent_.emplace_front(key, entry);
    index_.emplace(key, recent_.begin());
    if (recent_.size() > kCachedPrimitives) {
      index_.erase(recent_.back().first);
      recent_.pop_back();
    }
  }

 private:
  using Order = std::list<std::pair<ProblemKey, Entry>>;

  ForkSafeMutex mutex_;
  Order recent_;
  std::map<ProblemKey, Order::iterator> index_;
};

}  // namespace

const dnnl::engine& engine() {
  static const dnnl::engine instance = [] {
    // Ours is the cache that matters. This one only lets a primitive share the kernels nested in a recent one.
    dnnl::set_primitive_cache_capacity(16);
    return dnnl::engine(dnnl::engine::kind::cpu, 0);
  }();
  return instance;
}

dnnl::primitive_attr base_attributes() {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  attributes.set_fpmath_mode(dnnl::fpmath_mode::strict);
  return attributes;
}

Primitive::Primitive(const dnnl::primitive_desc_base& description, int threads)
    : description_(description),
      primitive_(description.get()),
      name_(intern(description.impl_info_str())),
      scratchpad_bytes_(description.scratchpad_desc().get_size()),
      threads_(threads) {
  count_event(&Counters::kernels_created);
}

dnnl::memory::desc Primitive::layout(int role) const { return description_.query_md(dnnl::query::exec_arg_md, role); }

Primitive::Bindings Primitive::lease_bindings(std::span<const Argument> arguments) const {
  Bindings bindings;
  {
    const std::lock_guard lock(mutex_);
    if (!idle_bindings_.empty()) {
      bindings = std::move(idle_bindings_.back());
      idle_bindings_.pop_back();
      return bindings;
    }
  }
  const auto bind = [&](int role) {
    bindings.memories.emplace_back(layout(role), engine(), nullptr);
    bindings.arguments.push_back({role, bindings.memories.back().get()});
  };
  for (const Argument& argument : arguments) bind(argument.role);
  if (scratchpad_bytes_ > 0) bind(DNNL_ARG_SCRATCHPAD);
  return bindings;
}

void Primitive::execute(std::span<const Argument> arguments) const {
  translate_errors([&] {
    const OpenMpScope team(threads_);
    const Tensor scratchpad = empty({static_cast<int64_t>(scratchpad_bytes_)}, DType::UInt8);
    Bindings bindings = lease_bindings(arguments);
    for (size_t i = 0; i < arguments.size(); ++i) {
      bindings.memories[i].set_data_handle(const_cast<void*>(arguments[i].data));
    }
    if (scratchpad_bytes_ > 0) bindings.memories.back().set_data_handle(scratchpad.raw_data());
    const int count = static_cast<int>(bindings.arguments.size());
    dnnl::error::wrap_c_api(
        dnnl_primitive_execute(primitive_.get(), thread_stream().get(), count, bindings.arguments.data()),
        "could not execute a primitive");
    const std::lock_guard lock(mutex_);
    idle_bindings_.push_back(std::move(bindings));
  });
}

std::shared_ptr<const Primitive> prepare(ProblemKey key, FunctionRef<dnnl::primitive_desc_base()> describe) {
  // Never destroyed: at exit, oneDNN and the allocator may be gone before it.
  static PrimitiveCache& cache = *new PrimitiveCache;
  const int threads = free_thread_count();
  key.push_back(threads);
  if (std::optional<PrimitiveCache::Entry> found = cache.find(key)) return *std::move(found);

  PrimitiveCache::Entry primitive = translate_errors([&]() -> PrimitiveCache::Entry {
    const OpenMpScope team(threads);
    // oneDNN has locks of its own around its caches.
    const ForkGuard no_fork;
    const dnnl::primitive_desc_base description = describe();
    if (!description || std::string_view(description.impl_info_str()).starts_with("ref")) return nullptr;
    return std::make_shared<const Primitive>(description, threads);
  });
  cache.insert(key, primitive);
  return primitive;
}

void reorder(const dnnl::memory::desc& from, const void* source, const dnnl::memory::desc& to, void* target) {
  translate_errors([&] {
    const OpenMpScope team(thread_count());
    const Primitive primitive(dnnl::reorder::primitive_desc(engine(), from, engine(), to, base_attributes()),
                              thread_count());
    const Argument arguments[] = {{DNNL_ARG_FROM, source}, {DNNL_ARG_TO, target}};
    primitive.execute(arguments);
  });
}

}  // namespace modelrun::cpu::onednn
