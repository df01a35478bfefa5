#pragma once

#include <torch/csrc/jit/passes/tensorexpr_fuser.h>
#include <torch/cuda.h>
#include <torch/utils.h>
#include <torch/version.h>

#include "autograd.h"

inline torch::jit::script::Module load_model() {
  torch::jit::script::Module module;
  module = torch::jit::load(folder + "/model.pt", torch::kCPU);
  module.eval();
  return module;
}

inline torch::Tensor answer(torch::jit::Module module, torch::Dtype type = torch::kFloat) {
  return module.forward({torch::arange(8, type).view({2, 4})}).toTensor();
}

inline void calls() {
  torch::jit::Module module = load_model();
  const torch::Tensor x = torch::ones({1, 4});
  SHOW(answer(module));
  SHOW(module.forward({x}, {{"shift", 2.0}}));
  SHOW(module.run_method("count", 2));
  SHOW(module.get_method("count")({3}).toInt());
  SHOW(module.find_method("absent").has_value());
  std::set<std::string> names;
  for (const auto& method : module.get_methods()) names.insert(method.name());
  for (const std::string& name : names) SHOW(name);
  const auto& arguments = module.get_method("forward").function().getSchema().arguments();
  for (size_t index = 1; index < arguments.size(); ++index)
    std::cout << arguments[index].name() << ' ' << arguments[index].type()->annotation_str() << '\n';

  c10::Dict<std::string, torch::Tensor> inputs;
  inputs.insert("x", x);
  const c10::List<int64_t> seen({1});
  const auto results = module.run_method("structures", inputs, seen, std::make_tuple(int64_t{2}, x)).toTuple();
  for (const torch::IValue& result : results->elements())
    std::cout << result << result.tagKind() << result.isTensorList() << result.isIntList() << '\n';
  SHOW(results->elements()[0].toGenericDict().at("sum").toTensor());
  std::cout << seen.vec() << inputs.size() << '\n';

  FAILS_SAYING(44, module.forward({}));
  FAILS_SAYING(82, module.forward({x, 1.0, 2}));
  FAILS_SAYING(90, module.forward({5}));
  FAILS_SAYING(32, module.get_method("absent"));
  FAILS(module.forward({torch::ones(3)}));
  FAILS(module.run_method("count", -1));
  FAILS(torch::jit::Module().forward({x}));

  const torch::Tensor position = torch::ones({1, 4}, torch::requires_grad());
  module.forward({position}).toTensor().sum().backward();
  SHOW(position.grad());
}

inline void attributes() {
  torch::jit::Module module = load_model();
  for (const auto& [name, value] : module.named_parameters()) std::cout << name << value.sizes() << '\n';
  for (const auto& buffer : module.named_buffers()) std::cout << buffer.name << buffer.value << '\n';
  for (const auto& each : module.named_modules()) std::cout << each.name << each.value.type()->name()->name() << '\n';
  for (const auto& each : module.named_attributes(false)) std::cout << each.name << ' ' << each.value.tagKind() << '\n';
  std::cout << module.parameters().size() << module.parameters(false).size() << module.children().size() << '\n';
  auto first = module.parameters().begin();
  SHOW((*first).sizes());
  std::cout << module.hasattr("gain") << module.hasattr("absent") << module.attr("absent", 4) << '\n';
  std::cout << module.attr("width") << module.attr("labels") << module.attr("history").isDoubleList() << '\n';
  FAILS(module.attr("absent"));
  FAILS(module.setattr("gain", "loud"));

  SHOW(answer(module));
  module.setattr("gain", 3.0);
  SHOW(answer(module));
  torch::jit::Module layer = module.attr("first").toModule();
  layer.setattr("bias", torch::ones(4));
  SHOW(answer(module));
  {
    torch::NoGradGuard guard;
    layer.attr("weight").toTensor().mul_(2);
  }
  SHOW(answer(module));

  // A pointer stays good from call to call, whether it came from the module or went into it.
  float* weight = layer.attr("weight").toTensor().data_ptr<float>();
  float bias[4] = {};
  layer.setattr("bias", torch::from_blob(bias, {4}));
  for (const float value : {1.F, 2.F, 3.F}) {
    weight[1] = value;
    bias[2] = 10 * value;
    SHOW(answer(module));
  }
  layer.setattr("bias", torch::zeros(4));

  const c10::List<double> history = module.attr("history").toDoubleList();
  history.push_back(1.5);
  history.push_back(2);
  SHOW(module.run_method("total"));

  SHOW(module.is_training());
  module.train();
  std::cout << module.is_training() << layer.is_training() << module.run_method("mode") << '\n';
}

inline void copies() {
  torch::NoGradGuard guard;
  torch::jit::Module module = load_model();
  torch::jit::Module same = module;
  torch::jit::Module copy = module.clone();
  SHOW(answer(module));
  for (torch::Tensor parameter : copy.parameters()) parameter.add_(1);
  copy.run_method("count", 5);
  same.run_method("count", 1);
  std::cout << answer(module) << answer(copy) << module.attr("calls") << copy.attr("calls") << '\n';
  SHOW(answer(torch::jit::freeze(module)));
  SHOW(answer(torch::jit::optimize_for_inference(same)));

  module.to(torch::kCPU, torch::kDouble);
  SHOW(answer(module, torch::kDouble));
  for (const torch::Tensor& buffer : module.buffers()) SHOW(buffer.dtype());
  SHOW(module.run_method("blank"));
  copy.attr("first").toModule().to(torch::kHalf);
  for (const torch::Tensor& parameter : copy.parameters()) SHOW(parameter.dtype());
  copy.train();
  FAILS(torch::jit::freeze(copy));
}

inline void files() {
  torch::jit::ExtraFilesMap extra{{"config.json", ""}, {"bytes", ""}, {"absent", "kept"}};
  std::ifstream file(folder + "/model.pt", std::ios::binary);
  torch::jit::Module module = torch::jit::load(file, std::nullopt, extra);
  std::cout << extra["config.json"] << (extra["bytes"] == std::string("\0\xff", 2)) << extra["absent"] << extra.size()
            << '\n';
  SHOW(torch::jit::load(file).attr("gain"));

  module.eval();
  module.setattr("gain", 0.5);
  module.run_method("count", 4);
  module.save(folder + "/saved.pt", {{"note", "saved"}});
  std::stringstream stream;
  module.save(stream);
  torch::jit::ExtraFilesMap notes{{"note", ""}};
  for (const auto& saved : {torch::jit::load(folder + "/saved.pt", torch::kCPU, notes), torch::jit::load(stream)})
    std::cout << answer(saved) << saved.attr("calls") << saved.is_training() << notes["note"] << '\n';

  FAILS(torch::jit::load(folder + "/absent.pt"));
  std::istringstream nonsense("neither a package nor a TorchScript file");
  FAILS(torch::jit::load(nonsense));
}

inline void settings() {
  torch::jit::Module module = load_model();
  at::init_num_threads();
  torch::set_num_threads(1);
  at::set_num_interop_threads(1);
  torch::jit::setGraphExecutorOptimize(false);
  torch::jit::setTensorExprFuserEnabled(false);
  torch::jit::getProfilingMode() = false;
  torch::jit::FusionStrategy strategy = {{torch::jit::FusionBehavior::DYNAMIC, 10}};
  torch::jit::setFusionStrategy(strategy);
  at::globalContext().setAllowTF32CuBLAS(true);
  at::globalContext().setAllowTF32CuDNN(false);
  std::cout << torch::get_num_threads() << torch::jit::getGraphExecutorOptimize() << torch::hasMPS()
            << (torch::cuda::is_available() == (torch::cuda::device_count() > 0)) << '\n';
  FAILS(torch::set_num_threads(0));
  SHOW(answer(module));
  std::cout << TORCH_VERSION_MAJOR << ' ' << TORCH_VERSION_MINOR << '\n';
}
