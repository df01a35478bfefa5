// Continues a text, in token ids, with a language model that `modelrun-convert --pretrained` made:
//
//     c++ -std=c++20 generate.cpp $(pkg-config --cflags --libs modelrun) -o generate
//     ./generate chat.pkg 20 504 6376 314    # 20 tokens after these three

#include <modelrun/modelrun.h>

#include <iostream>
#include <span>
#include <string>
#include <vector>

int main(int argc, char** argv) try {
  if (argc < 4) {
    std::cerr << "usage: generate MODEL COUNT TOKEN...\n";
    return 2;
  }
  const modelrun::Module model = modelrun::load(argv[1]);
  std::vector<int64_t> prompt;
  for (const char* word : std::span(argv + 3, argv + argc)) prompt.push_back(std::stoll(word));

  // The module remembers the text so far, so each call takes only the tokens that are new to it.
  modelrun::Value tokens = modelrun::from_blob(prompt.data(), {1, std::ssize(prompt)}, modelrun::DType::Int64);
  for (int remaining = std::stoi(argv[2]); remaining > 0; --remaining) {
    const modelrun::Value logits = model.forward({tokens});
    // Greedy. With a temperature above 0, "top_k" and "top_p" count too.
    tokens = model.run_method("sample", {logits}, {{"temperature", 0.0}});
    std::cout << tokens.to_tensor().item<int64_t>() << ' ' << std::flush;
  }
  std::cout << '\n';
  return 0;
} catch (const std::exception& error) {
  std::cerr << "generate: " << error.what() << '\n';
  return 1;
}
