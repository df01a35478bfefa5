#include "core/dispatch/conjugate_views.h"

#include <bit>

#include "core/base/check.h"
#include "core/base/fork.h"
#include "core/dispatch/builtin.h"
#include "core/dispatch/dispatch.h"

namespace modelrun {
namespace {

class Origin final : public RefCounted {
 public:
  Origin(const Tensor& source, Shape strides)
      : source_(source.detach()),
        is_differentiated_(source.requires_grad()),
        strides_(std::move(strides)),
        version_(source.storage()->version()) {
    ++special_tensor_count;
  }
  ~Origin() override { --special_tensor_count; }

  static Origin* of(const Tensor& tensor) { return static_cast<Origin*>(tensor.storage()->origin().get()); }

  void refresh(const Tensor& view) {
    if (Origin* further = of(source_)) further->refresh(source_);
    const std::scoped_lock lock(mutex_);
    if (version_ == source_.storage()->version()) return;
    MODELRUN_CHECK(!view.requires_grad(), "a tensor was written after its conj() was taken, whose gradient is needed");
    whole(view).copy_(op<"aten::conj_physical">(source_));
    version_ = source_.storage()->version();
  }

  void write_back(const Tensor& view) {
    MODELRUN_CHECK(!is_differentiated_ && !view.requires_grad(),
                   "a write into the result of conj() cannot be differentiated: use conj_physical()");
    source_.copy_(op<"aten::conj_physical">(whole(view)));
    version_ = source_.storage()->version();
    if (Origin* further = of(source_)) further->write_back(source_);
  }

 private:
  Tensor whole(const Tensor& view) const { return {view.storage(), source_.dtype(), source_.sizes(), strides_}; }

  const Tensor source_;
  const bool is_differentiated_;
  const Shape strides_;
  ForkSafeMutex mutex_;
  /// Of the source's storage, when the two last agreed.
  uint64_t version_;
};

void refresh(const Tensor& tensor) {
  if (Origin* origin = Origin::of(tensor)) origin->refresh(tensor);
}

}  // namespace

Tensor as_conjugate_view(Tensor conjugate, const Tensor& source) {
  conjugate.storage()->set_origin(make_ref<Origin>(source, conjugate.strides()));
  return conjugate;
}

Tensor resolve_conjugate(const Tensor& tensor) {
  refresh(tensor);
  return is_conjugate_view(tensor) ? tensor.clone() : tensor;
}

void refresh_conjugate_views(Call call) {
  for (size_t index = 0; index < call.argument_count(); ++index) {
    for_each_tensor(call[index], [](const Tensor& tensor) { refresh(tensor); });
  }
}

void write_back_conjugate_views(const Operator& op, Call call) {
  for (uint64_t rest = op.written_arguments(); rest != 0; rest &= rest - 1) {
    for_each_tensor(call[std::countr_zero(rest)], [](const Tensor& tensor) {
      if (Origin* origin = Origin::of(tensor)) origin->write_back(tensor);
    });
  }
}

}  // namespace modelrun
