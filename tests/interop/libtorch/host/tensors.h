#pragma once

#include <torch/fft.h>
#include <torch/types.h>

#include "show.h"

inline void making() {
  SHOW(torch::zeros({2, 3}));
  SHOW(torch::ones(2, torch::kInt32));
  SHOW(torch::full({2}, 7));
  SHOW(torch::full({2}, 7.5, torch::dtype<double>()));
  SHOW(torch::arange(3));
  SHOW(torch::arange(2.5));
  SHOW(torch::arange(1, 7, 2, torch::kFloat64));
  SHOW(torch::linspace(0, 1, 3));
  SHOW(torch::eye(2, torch::TensorOptions().dtype(torch::kLong).device(torch::kCPU)));
  SHOW(torch::empty({2, 3, 4, 5}, torch::TensorOptions().memory_format(torch::MemoryFormat::ChannelsLast)).strides());
  SHOW(torch::zeros({2}, torch::requires_grad()).requires_grad());
  SHOW(torch::ones_like(torch::arange(2), torch::kHalf));
  SHOW(torch::arange(2).new_zeros({1}));
  SHOW(torch::zeros({1}, torch::arange(2).options()));
  SHOW(torch::zeros({1}, torch::arange(2).dtype()));
  SHOW(at::zeros({1}, torch::kInt, std::nullopt, torch::Device("cpu"), false));
  SHOW(torch::tensor(2));
  SHOW(torch::tensor(2.5));
  SHOW(torch::tensor(0.1, torch::kFloat64));
  SHOW(torch::tensor({1}));
  SHOW(torch::tensor({true, false}));
  SHOW(torch::tensor({{1.5, 2.0}, {3.0, 4.0}}));
  SHOW(torch::tensor({{1}, {2}}, torch::kUInt8));
  SHOW(torch::tensor(std::vector<double>{1, 2}));
  SHOW(torch::tensor(std::vector<int>{1, 2}));
  SHOW(torch::tensor(std::vector<uint8_t>{1, 2}));
  SHOW(at::tensor(std::vector<double>{1, 2}));
  SHOW(at::tensor({1, 2}));
  SHOW(at::tensor({1, 2}, at::kFloat));
  SHOW(torch::scalar_tensor(2));
  SHOW(torch::zeros(c10::DimVector{1, 2}, torch::get_default_dtype()));
  FAILS(torch::tensor({{1, 2}, {3}}));
  FAILS(torch::tensor({1, 2.5}));
  FAILS(torch::zeros({-1}));
  torch::manual_seed(3);
  SHOW(torch::rand({3}));
  SHOW(torch::randn({3}));
  SHOW(torch::randint(10, {3}));
  SHOW(torch::randint(2, 10, {3}, torch::kInt));
  SHOW(torch::randint(10, {3}, torch::kCPU));
  SHOW(torch::randperm(4));

  const torch::Tensor x = torch::ones({2, 3, 4}).transpose(0, 2);
  SHOW(x.sizes());
  SHOW(x.sizes().slice(1, 1));
  SHOW(x.sizes().vec());
  SHOW(x.sizes() == torch::IntArrayRef({4, 3, 2}));
  std::cout << x.strides() << x.dim() << x.size(-1) << x.numel() << x.nbytes() << x.is_contiguous() << '\n';
  std::cout << x.device() << x.device().type() << +x.device().index() << x.is_cuda() << x.toString() << '\n';
  for (const auto type : {torch::kUInt8, torch::kInt8, torch::kInt16, torch::kInt32, torch::kInt64, torch::kFloat16,
                          torch::kFloat32, torch::kFloat64, torch::kBool, torch::kBFloat16, torch::kComplexFloat}) {
    const torch::Tensor y = x.to(type);
    std::cout << y.dtype() << ' ' << y.scalar_type() << ' ' << y.element_size() << (y.dtype() == torch::kFloat) << '\n';
  }
  std::cout << x.type() << x.type().scalarType() << +x.get_device() << x.layout() << c10::multiply_integers(x.sizes())
            << '\n';
  SHOW(x.is_contiguous(torch::MemoryFormat::ChannelsLast));
  SHOW(torch::Device(torch::kCUDA));
  SHOW(torch::Device("cuda:1"));
  FAILS(torch::Device("gpu"));
  FAILS(x.to(torch::kMPS));
  SHOW(x.to(torch::kCPU).is_same(x));
  SHOW(x.to(torch::kFloat, false, true).is_same(x));
  SHOW(x.to(torch::Device("cpu"), torch::kDouble).strides());
  SHOW(x.to(torch::arange(1).dtype()).scalar_type());
  SHOW(x.to(torch::arange(1).options()).cpu().scalar_type());

  const torch::Tensor undefined;
  std::cout << undefined.defined() << undefined.dim() << undefined.numel() << undefined.sizes() << undefined << '\n';
  FAILS(undefined + 1);
  FAILS(undefined.item<float>());
}

inline void functions() {
  const torch::Tensor x = torch::tensor({{1.0, 4.0, 2.0}, {-3.0, 0.5, 6.0}});
  const torch::Tensor whole = torch::tensor({1, 2, 5});
  SHOW(x.softmax(-1));
  SHOW(torch::cat({x, x}, 1));
  SHOW(torch::stack(std::vector<torch::Tensor>{whole, whole}));
  SHOW(std::get<1>(x.topk(2)));
  SHOW(std::get<0>(x.max(1, true)));
  SHOW(torch::max(x, -x));
  SHOW(x.max());
  SHOW(x.sum(0));
  SHOW(x.sum({0, 1}, true));
  SHOW(x.sum(torch::kDouble));
  SHOW(x.mean(std::vector<int64_t>{1}));
  SHOW(x.std(0));
  SHOW(x.std(1));
  SHOW(x.var(false));
  SHOW(x.var(1, false, true));
  SHOW(torch::std(x, 1));
  SHOW(x.norm(1, {1}));
  SHOW(x.argmax());
  SHOW(x.argsort(1, true));
  SHOW(x.clamp(0, 3));
  SHOW(x.clamp(std::nullopt, 3));
  SHOW(x.view({3, -1}).t());
  SHOW(x.flatten().unsqueeze(0).squeeze().sizes());
  SHOW(x.slice(1, 1));
  SHOW(x.split(2, 1)[1]);
  SHOW(x.repeat_interleave(2).sizes());
  SHOW(x.where(x > 1, -x));
  SHOW(torch::where(x > 1, 1.0, 0.0));
  SHOW(x.div(2, "floor"));
  SHOW(pow(x, 2));
  SHOW(torch::pow(2, whole));
  SHOW(torch::einsum("ij,kj->ik", {x, x}));
  SHOW(torch::linear(x, x));
  SHOW(torch::conv1d(x.unsqueeze(0), torch::ones({1, 2, 2}), {}, 1, 1));
  SHOW(torch::conv2d(torch::ones({1, 16, 3, 3}), torch::ones({16, 16, 2, 2})).strides());
  SHOW(torch::constant_pad_nd(x, {1, 0}, 9));
  SHOW(torch::stft(torch::arange(16.0), 8, 4, 8, torch::ones(8), false, true, true).sizes());
  SHOW(at::fft_rfft(x).abs());
  SHOW(x.matmul(x.t()).inverse());
  SHOW(x.equal(x.clone()) && torch::allclose(x, x + 1e-9) && x.is_floating_point());
  FAILS_SAYING(40, x + torch::ones(4));
  FAILS_SAYING(40, x.view({4}));

  SHOW(2 * x - x / 4 + 1);
  SHOW(1 / x);
  SHOW(2.5 - whole);
  SHOW(whole / 2);
  SHOW(whole % 2);
  SHOW(7 % whole);
  SHOW((x > 0) & ~(2 <= x));
  SHOW((1 == whole) | (whole != 2));
  torch::Tensor y = x.clone();
  y += 1;
  y *= x;
  y[0] /= 2;
  y.relu_().sub_(1);
  SHOW(y);
  SHOW(x.sum().item<float>());
  SHOW(x.sum().item<int>());
  SHOW(whole[2].item());
  SHOW(whole[2].item().toDouble());
  FAILS(torch::tensor(300).item<int8_t>());
  FAILS(x.item<float>());
}

/// What programs do before and after a model.
inline void idioms() {
  using torch::indexing::Slice;
  uint8_t pixels[] = {0, 10, 20, 30, 40, 50, 60, 70, 80, 90, 100, 250};
  torch::Tensor image = torch::from_blob(pixels, {1, 2, 2, 3}, at::kByte).permute({0, 3, 1, 2}).toType(torch::kFloat);
  image = image.div_(255).to(torch::kCPU, /*non_blocking=*/true);
  image[0][0] = image[0][0].sub_(0.485).div_(0.229);
  SHOW(image.contiguous().flip(1).mul(255).clamp(0, 255).to(torch::kU8));
  SHOW(image.strides());
  SHOW(image.clone().strides());
  SHOW(image.contiguous(at::MemoryFormat::ChannelsLast).is_contiguous());
  SHOW(image.to(torch::kDouble, false, false, at::MemoryFormat::Contiguous).strides());
  SHOW(torch::upsample_bilinear2d(image, {1, 3}, false));
  SHOW(torch::upsample_nearest2d(image, {1, 3}));
  SHOW(torch::adaptive_avg_pool2d(image, {1, 1}).squeeze_().unsqueeze_(0));
  SHOW(torch::max_pool2d(image, 2));

  torch::Tensor boxes = torch::arange(18.0).cos().view({3, 6});
  const auto [scores, classes] = torch::max(boxes.slice(1, 4), 1);
  SHOW(torch::masked_select(boxes, scores.gt(0).unsqueeze(1)).view({-1, 6}));
  SHOW(torch::index_select(boxes, 0, torch::nonzero(scores > 0).select(1, 0)));
  SHOW(torch::cat({boxes.narrow(1, 0, 1), classes.unsqueeze(1).type_as(boxes)}, -1));
  SHOW(std::get<1>(scores.sort(0, true)));
  SHOW(std::get<1>(torch::sort(scores, /*stable=*/true, -1, false)));
  SHOW(boxes.amax(1) + boxes.amin({1}) + boxes.logsumexp(1) + boxes.norm(2, 1) + boxes.cumsum(1).prod(1));
  SHOW(boxes.norm() + torch::norm(boxes) + boxes.median() + torch::linalg_norm(boxes) + boxes.mean());
  SHOW(torch::where(scores > 0.5)[0]);
  SHOW(torch::argmax(boxes, 1, true));
  boxes.select(1, 0) = boxes.select(1, 0) - boxes.select(1, 2) / 2;
  boxes.index_put_({"...", Slice(0, 2)}, boxes.index({"...", Slice(2, 4)}).clamp_min(0));
  boxes.masked_fill_(boxes < -0.9, 0).index_add_(0, torch::tensor({0}), boxes.slice(0, 2).clone());
  SHOW(boxes.gather(1, classes.view({3, 1})).expand({3, 2}).repeat({1, 2}).chunk(2, 1)[0].roll(1, 0));
  SHOW(boxes.unbind(0).size() + boxes.split_with_sizes({2, 4}, 1).size() + boxes.tensor_split(2).size());
  SHOW(torch::meshgrid({torch::arange(2), torch::arange(3)}, "ij")[1]);
  SHOW(torch::isnan(boxes).any().item<bool>() || !torch::isfinite(boxes).all().item().toBool());
  SHOW(torch::linalg_cross(boxes.slice(1, 0, 3), boxes.slice(1, 3)).round());
  SHOW(torch::full_like(classes, 3).scatter_(0, classes, 1).bincount());
  SHOW(torch::hann_window(4) + torch::zeros(4).fill_(2) + torch::empty({4}).copy_(torch::ones(1)));
  SHOW(torch::empty({2}).resize_({1, 3}).zero_().requires_grad_().requires_grad());
  SHOW(torch::view_as_real(torch::fft::rfft(boxes[0])));
  SHOW(torch::zeros({2}, torch::device(torch::kCPU).dtype(torch::kLong)).to(boxes).to(boxes.device()).dtype());
}

inline void indexing() {
  using namespace torch::indexing;
  const torch::Tensor x = torch::arange(24).view({2, 3, 4});
  const torch::Tensor rows = torch::tensor({1, 0, 1});
  const torch::Tensor mask = x.select(2, 0) > 6;
  const std::vector<std::vector<TensorIndex>> subscripts = {
      {1},
      {-1, 2, 3},
      {Slice(), Slice(1, None), Slice(None, None, 2)},
      {Slice(5), 0},
      {"...", -1},
      {None, 0, Ellipsis, None},
      {Ellipsis},
      {rows},
      {rows, Slice(), rows},
      {Slice(), rows, rows},
      {0, Slice(), rows},
      {mask},
      {mask, Slice(1, 3)},
      {mask, torch::tensor({0})},
      {Slice(), torch::tensor({true, false, true}), None, 1},
      {torch::tensor(1), torch::tensor(2)},
      {true},
      {0, false},
      {x > 20},
  };
  for (const std::vector<TensorIndex>& subscript : subscripts) {
    const torch::Tensor picked = x.index(subscript);
    std::cout << picked.sizes() << picked.is_alias_of(x) << picked.flatten().unsqueeze(0) << '\n';
    std::cout << x.clone().index_put_(subscript, -1).view({4, 6}) << '\n';
    std::cout << x.clone().index_put_(subscript, (picked * 2).unsqueeze(0)).sum() << '\n';
  }
  FAILS(x.index({0, 0, 0, 0}));
  FAILS(x.index({2}));
  FAILS(x.index({Slice(None, None, -1)}));
  FAILS(x[rows]);

  torch::Tensor y = torch::zeros({2, 3});
  y[0][1] = 5;
  y[1] = torch::tensor({1, 2, 3});
  y.slice(1, 2) = 7.5;
  y.index({0, 0}) = y[1][1];
  torch::Tensor row = y[0];
  row = y[1];
  y.index({y > 7}) = 0;
  SHOW(y);
  SHOW(y.index_put_({torch::tensor({0, 0})}, torch::ones(3), true));
  SHOW(y.index_put_({Slice(), 0}, torch::tensor({8, 9})));
}

inline void memory() {
  double reals[] = {1, 2, 3, 4, 5, 6};
  SHOW(torch::from_blob(reals, {2}).dtype());
  const torch::Tensor x = torch::from_blob(reals, {3, 2}, {1, 3}, torch::kFloat64);
  reals[3] = 40;
  SHOW(x);
  auto elements = x.accessor<double, 2>();
  for (const auto row : c10::irange(elements.size(0))) elements[row][0] += elements[row][1];
  SHOW(reals[0]);
  SHOW(x.data_ptr<double>() == reals && x.data_ptr() == reals && x[1].const_data_ptr<double>() == reals + 1);
  FAILS_SAYING(43, x.data_ptr<float>());
  FAILS_SAYING(47, x.accessor<double, 1>());
  int deleted = 0;
  torch::Tensor view = torch::from_blob(reals, {6}, [&](void*) { ++deleted; }, torch::kDouble).slice(0, 1);
  SHOW(deleted);
  view.reset();
  SHOW(deleted);

  for (const auto type : {torch::kHalf, torch::kDouble, torch::kInt}) {
    const torch::Tensor thirds = torch::full({1}, 1.0 / 3).to(type);
    FAILS_SAYING(50, AT_DISPATCH_FLOATING_TYPES_AND_HALF(thirds.scalar_type(), "square", [&] {
                   const scalar_t third = *thirds.data_ptr<scalar_t>();
                   SHOW(static_cast<double>(third * third * 3000));
                 }));
  }
}

inline void printing() {
  const torch::Tensor counts = torch::arange(1, 49, torch::kDouble);
  for (const double scale : {1.0, -1.0 / 7, 1e-5, 1e-120, 1e4, 12345.6, 1e9}) {
    const torch::Tensor numbers = counts * scale;
    std::cout << numbers[2] << numbers.slice(0, 0, 3) << numbers.slice(0, 0, 4).view({2, 2}) << '\n';
    std::cout << numbers.view({2, 24}) << numbers.view({2, 1, 2, 12}) << numbers.view({8, 2, 3}).slice(0, 6) << '\n';
  }
  SHOW(torch::tensor({0.5, 1e-7}));
  SHOW(torch::tensor({0.0, 1e-3}));
  SHOW(torch::tensor({1e-200, 1.5}, torch::kDouble));
  SHOW(torch::tensor({NAN, 1.F, -INFINITY}));
  SHOW(torch::tensor({NAN, 0.25F}));
  SHOW(torch::full({2, 2}, NAN));
  SHOW(torch::zeros({2, 0, 3}));
  SHOW(torch::ones({1}, torch::requires_grad()) * 2);
  std::cout << std::fixed << std::setprecision(1) << std::setw(9) << torch::tensor({0.25}) << 0.25 << '\n';
}
