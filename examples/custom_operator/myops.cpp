// myops::soft_clip, which squeezes values into (-limit, limit), as a plug-in.

#include <modelrun/modelrun.h>

#include <cmath>

using modelrun::Tensor;

static Tensor soft_clip(const Tensor& x, double limit) {
  const Tensor input = x.contiguous();
  Tensor output = modelrun::empty(x.sizes(), x.dtype());
  modelrun::dispatch<float, double>(x.dtype(), [&]<class T>() {
    const T* in = input.data<const T>();
    T* out = output.data<T>();
    for (int64_t i = 0; i < x.numel(); ++i) out[i] = static_cast<T>(limit * std::tanh(in[i] / limit));
  });
  return output;
}

static Tensor soft_clip_backward(const Tensor& grad, const Tensor& result, double limit) {
  return grad * (1 - result * result / (limit * limit));
}

MODELRUN_PLUGIN() {
  modelrun::register_op("myops::soft_clip(Tensor x, float limit=1.0) -> Tensor", soft_clip,
                        {.gradient = modelrun::Gradient({"result", "limit"}, soft_clip_backward)});
}
