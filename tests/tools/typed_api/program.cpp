// Checks the typed API as a program sees it, and prints each check that fails.

#include <modelrun/modelrun.h>

#include <iostream>
#include <sstream>

using namespace modelrun;

#define EXPECT(...) (void)((__VA_ARGS__) || std::cout << __LINE__ << ": " << #__VA_ARGS__ << '\n')

static bool is(const Tensor& tensor, const Shape& sizes, const std::vector<double>& elements) {
  return tensor.sizes() == sizes && tensor.to_vector<double>() == elements;
}

static std::string failure(const std::function<void()>& work) {
  try {
    work();
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}

static bool throws(const std::function<void()>& work) { return !failure(work).empty(); }

static std::string text(const auto& value) { return (std::ostringstream() << value).str(); }

/// A program's own function is preferred to a typed one.
static Tensor relu(const Tensor& x) { return x * 0; }

template <class T>
concept AssignsToATemporary = requires(T x) { x.select(0, 0) = x; };
template <class T>
concept OutlivesItsTensor = requires(T x) { x.clone().template accessor<float, 1>(); };
template <class T>
concept TakesAnIntForSizes = requires(T high) { randint(2, high); };
static_assert(!AssignsToATemporary<Tensor> && !OutlivesItsTensor<Tensor> && !TakesAnIntForSizes<int>);

static void functions(const Tensor& x) {
  EXPECT(allclose(x.softmax(-1), call_op("aten::softmax.int", {x, -1}).to_tensor()));
  EXPECT(is(cat({x, x[{Slice(1)}]}), {3, 3}, {0, 1, 2, 3, 4, 5, 3, 4, 5}));
  EXPECT(stack(std::vector{x, x}, -1).sizes() == Shape{2, 3, 2});
  const auto [values, indices] = x.topk(1);
  EXPECT(is(values, {2, 1}, {2, 5}) && is(indices, {2, 1}, {2, 2}));
  EXPECT(is(x.sum(0), {3}, {3, 5, 7}) && is(x.sum({0, 1}, true), {1, 1}, {15}) && is(x.sum(), {}, {15}));
  EXPECT(x.sum(DType::Float64).dtype() == DType::Float64);
  EXPECT(is(x.std(1), {2}, {1, 1}) && is(x.var(int64_t{0}), {3}, {4.5, 4.5, 4.5}) && is(x.var(true), {}, {3.5}));
  EXPECT(is(x.argsort(0)[1], {3}, {1, 1, 1}));
  EXPECT(is(x.clamp(1, 2)[0], {3}, {1, 1, 2}) && is(x.clamp({}, 1)[0], {3}, {0, 1, 1}));
  EXPECT(is(x.div(2, "floor")[1], {3}, {1, 2, 2}));
  EXPECT(is(x.view(-1).flip(0), {6}, {5, 4, 3, 2, 1, 0}) && x.split(2, 1).size() == 2);
  EXPECT(is(conv1d(x.unsqueeze(0), ones({1, 2, 1}), {}, 2), {1, 1, 2}, {3, 7}));
  EXPECT(is(arange(1.5), {2}, {0, 1}) && is(arange(1, 6, 2), {3}, {1, 3, 5}) &&
         eye(2, DType::Int8).dtype() == DType::Int8);
  EXPECT(randint(5, {2}).dtype() == DType::Int64);
  EXPECT(rand({2}, make_generator(1)).equal(rand({2}, make_generator(1))));
  EXPECT(ones({1, 2, 3, 4}).contiguous(MemoryFormat::ChannelsLast).stride(1) == 1);
  EXPECT(is(relu(x)[1], {3}, {0, 0, 0}) && is(modelrun::relu(x - 4)[1], {3}, {0, 0, 1}));
  EXPECT(throws([&] { x.view({4}); }) && throws([] { Tensor().abs(); }));
  const Tensor leaf = x.clone().requires_grad_();
  leaf[{1, Slice(1)}].square().sum().backward();
  EXPECT(is(leaf.grad(), {2, 3}, {0, 0, 0, 0, 8, 10}));
}

static void by_name(const Tensor& x) {
  EXPECT(call_op("aten::softmax", {x, -1}).to_tensor().equal(x.softmax(-1)));
  EXPECT(is(call_op("aten::gt", {x, 4}).to_tensor()[1], {3}, {0, 0, 1}));
  EXPECT(is(call_op("aten::sum", {x, Shape{1}}).to_tensor(), {2}, {3, 12}));
  EXPECT(failure([&] { call_op("aten::gt", {x, "four"}); }).find("aten::gt.Scalar(Tensor self") != std::string::npos);
  double reals[] = {1, 2, 0.1};
  EXPECT(from_blob(reals, {3}).dtype() == DType::Float64 && is(from_blob(reals, {3}), {3}, {1, 2, 0.1}));
}

static void subscripts(const Tensor& x) {
  EXPECT(is(x[-1][0], {}, {3}) && is(x[{kEllipsis, 1, kNewAxis}], {2, 1}, {1, 4}));
  EXPECT(is(x[{Slice(), Slice({}, {}, 2)}], {2, 2}, {0, 2, 3, 5}) && is(x[x > 3], {2}, {4, 5}));
  EXPECT(throws([&] { x[2]; }) && throws([&] { x[{0, 0, 0}]; }) && throws([&] { x[Tensor()]; }));
  const Tensor y = x.clone();
  y[0] = 9;
  y[{1, Slice({}, 2)}] = tensor<int>({7, 8});
  y[y == 5] = 0;
  y[y > 8] -= 1;
  y[{0, 0}] *= 2;
  y[tensor<int64_t>({1})] += y[0];
  EXPECT(is(y, {2, 3}, {16, 8, 8, 23, 16, 8}));
  y[0] = y[1];
  auto row = y[0];
  row = row * 0;
  EXPECT(is(y[0], {3}, {23, 16, 8}) && is(row, {3}, {0, 0, 0}));
  register_op("test::first(Tensor x) -> Tensor", [](const Tensor& rows) { return rows[0]; });
  EXPECT(is(call_op("test::first", {x}).to_tensor(), {3}, {0, 1, 2}));

  const Tensor columns = y.transpose(0, 1);
  columns.accessor<float, 2>()[2][0] = -1;
  EXPECT(y.accessor<const float, 2>()[0][2] == -1);
  EXPECT(throws([&] { y.accessor<double, 2>(); }) && throws([&] { y.accessor<float, 1>(); }));
}

static void operators(const Tensor& x) {
  EXPECT(is(((1 < x) & ~(x >= 4)) | (0 == x), {2, 3}, {1, 0, 1, 1, 0, 0}));
  EXPECT(is((x != x.flip(1))[0], {3}, {1, 0, 1}) && is((x % 2)[1], {3}, {1, 0, 1}));
  const Tensor y = x.clone();
  y += x;
  y /= 4;
  EXPECT(is(y[0], {3}, {0, 0.5, 1}));
  EXPECT(text(y) == "tensor([[0., 0.5000, 1.], [1.5000, 2., 2.5000]])" && text(Tensor()) == "None");
  EXPECT(text(y.sizes()) + text(y.dtype()) + text(y.device()) + text(Value::list({1, "a"})) ==
         "[2, 3]float32cpu[1, 'a']");
}

int main() {
  const Tensor x = arange(6, DType::Float32).view({2, 3});
  functions(x);
  by_name(x);
  subscripts(x);
  operators(x);
  std::cout << "done\n";
}
