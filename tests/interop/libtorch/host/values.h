#pragma once

#include "show.h"

inline void values() {
  c10::Dict<std::string, torch::Tensor> tensors;
  tensors.insert("b", torch::ones(1));
  tensors.insert("a", torch::zeros(1));
  const std::vector<torch::IValue> all = {
      torch::IValue(),
      true,
      3,
      2.0,
      0.1F,
      "text",
      torch::ones(1),
      torch::Tensor(),
      torch::Device("cpu"),
      torch::kDouble,
      std::optional<int64_t>(4),
      std::vector<int64_t>{1, 2},
      std::vector<double>{},
      std::vector<std::string>{"a", "b"},
      std::vector<torch::Tensor>{},
      torch::ones({2, 3}).sizes().vec(),
      c10::List<bool>({true}),
      std::make_tuple(int64_t{1}, std::string("a")),
      c10::ivalue::Tuple::create(1.5),
      c10::ivalue::Tuple::create({1, c10::ivalue::Tuple::create(2, "x")}),
      tensors,
  };
  for (const torch::IValue& value : all) {
    std::cout << value << ' ' << value.tagKind() << ' ' << (value.isTensor() ? "" : value.type()->str()) << ' '
              << value.isNone() << value.isInt() << value.isScalar() << value.isTensor() << value.isList()
              << value.isTensorList() << value.isIntList() << value.isDoubleList() << value.isTuple() << '\n';
  }
  FAILS_SAYING(27, all[2].toTensor());
  FAILS(all[3].toInt());
  FAILS(all[2].toDouble());
  FAILS(all[11].toTensorList());
  SHOW(all[4].to<float>());
  SHOW(all[5].toStringRef() + all[5].toString()->string());
  SHOW(all[0].toOptional<int64_t>().has_value());
  SHOW(all[11].toIntVector());
  SHOW(all[13].toListRef()[1]);
  SHOW(std::get<1>(all[17].to<std::tuple<int64_t, std::string>>()));

  // Copies of a container are one container, and references into it last as long as it does.
  c10::List<int64_t> list = all[11].toIntList();
  list.push_back(3);
  list[0] = list[2];
  list.set(1, 7);
  list.copy().clear();
  SHOW(all[11]);
  int64_t total = 0;
  for (const int64_t item : list) total += item;
  SHOW(total);
  FAILS(list.get(3));
  c10::impl::GenericList tuples(c10::TupleType::create({c10::IntType::get(), c10::StringType::get()}));
  tuples.push_back(c10::ivalue::Tuple::create(5, "five"));
  const auto& elements = tuples.get(0).toTuple()->elements();
  const std::vector<torch::IValue> copied = elements;
  std::cout << elements[1] << copied.size() << '\n';
  for (const torch::IValue& item : tuples) SHOW(item);

  SHOW(tensors.insert("b", torch::zeros(2)).second);
  tensors.insert_or_assign("a", torch::ones(2));
  tensors.insert("c", torch::ones(3));
  SHOW(tensors.erase("b") + tensors.erase("b"));
  for (const auto& entry : all.back().toGenericDict())
    std::cout << entry.key().toStringRef() << entry.value().toTensor().sizes() << '\n';
  SHOW(tensors.contains("c") && tensors.find("b") == tensors.end());
  SHOW(c10::impl::toTypedDict<std::string, torch::Tensor>(all.back().toGenericDict()).at("c"));
  FAILS(tensors.at("b"));
  FAILS(c10::impl::toTypedDict<std::string, int64_t>(all.back().toGenericDict()));
}

inline void checks() {
  const int count = 3;
  FAILS_SAYING(99, TORCH_CHECK(count == 2, "count is ", count, " for ", torch::ones({2, 1}).sizes()));
  FAILS_SAYING(46, TORCH_CHECK(count == 2));
  FAILS(TORCH_CHECK(count == 3));
  FAILS_SAYING(33, TORCH_INTERNAL_ASSERT(count == 2, "never"));
  FAILS_SAYING(33, AT_ASSERT(count == 2));
  FAILS_SAYING(99, TORCH_CHECK_VALUE(count < 0, "negative"));
  FAILS_SAYING(99, AT_ERROR("no ", 1));
  SHOW(c10::str("a", 1, torch::kFloat));
}
