#include "tests/runtime/sample_models.h"

#include <cmath>

#include "tests/runtime/text_modules.h"

namespace modelrun::testing {

Tensor noise(const Shape& sizes, int seed) {
  Tensor result = empty(sizes);
  float* out = result.data<float>();
  for (int64_t index = 0; index < result.numel(); ++index) out[index] = std::sin(static_cast<float>(index * 7 + seed));
  return result;
}

Package network() {
  return package_of_graphs({{"forward", R"(graph(%self : test.M, %images : Tensor):
    %none : NoneType = prim::Constant()
    %one : int = prim::Constant[value=1]()
    %two : int = prim::Constant[value=2]()
    %ones : int[] = prim::Constant[value=[1, 1]]()
    %width : int[] = prim::Constant[value=[8]]()
    %filters : Tensor = prim::GetAttr[name="filters"](%self)
    %spreaders : Tensor = prim::GetAttr[name="spreaders"](%self)
    %matrix : Tensor = prim::GetAttr[name="matrix"](%self)
    %bias : Tensor = prim::GetAttr[name="bias"](%self)
    %a : Tensor = aten::conv2d(%images, %filters, %bias, %ones, %ones)
    %b : Tensor = aten::relu(%a)
    %c : Tensor = aten::conv_transpose2d(%b, %spreaders)
    %d : Tensor = aten::flatten(%c, %two)
    %tokens : Tensor = aten::transpose(%d, %one, %two)
    %e : Tensor = aten::linear(%tokens, %matrix, %bias)
    %f : Tensor = aten::gelu(%e)
    %g : Tensor = aten::scaled_dot_product_attention(%f, %f, %tokens)
    %h : Tensor = aten::add(%g, %tokens)
    %y : Tensor = aten::layer_norm(%h, %width, %bias, %none)
    return (%y))"}},
                           {{"filters", noise({8, 4, 3, 3}, 1)},
                            {"spreaders", noise({8, 8, 2, 2}, 2)},
                            {"matrix", noise({8, 8}, 3)},
                            {"bias", noise({8}, 4)}});
}

Package accumulator() {
  return package_of_graphs(
      {{"forward", R"(graph(%self : test.M, %x : Tensor):
    %total : Tensor = prim::GetAttr[name="total"](%self)
    %weight : Tensor = prim::GetAttr[name="weight"](%self)
    %history : Tensor[] = prim::GetAttr[name="history"](%self)
    %a : Tensor = aten::add_(%total, %x)
    %y : Tensor = aten::mul(%total, %weight)
    %b : Tensor[] = aten::append(%history, %y)
     = prim::SetAttr[name="last"](%self, %y)
    return (%y))"},
       {"length", R"(graph(%self : test.M):
    %history : Tensor[] = prim::GetAttr[name="history"](%self)
    %length : int = aten::len(%history)
    return (%length))"}},
      {{"total", full({1}, 5)}, {"weight", full({1}, 2)}, {"history", Value::list()}, {"last", Value()}});
}

}  // namespace modelrun::testing
