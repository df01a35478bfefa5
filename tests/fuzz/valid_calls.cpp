#include "tests/fuzz/valid_calls.h"

#include <modelrun/grad_mode.h>

#include <set>

#include "core/tensor/allocator.h"
#include "tests/fuzz/checked_call.h"
#include "tests/fuzz/harness.h"
#include "tests/fuzz/program_builder.h"

namespace modelrun::fuzz {
namespace {

/// What the search is too short to find by itself.
struct Hint {
  std::string_view part_of_operator;
  std::string_view argument;
  ArgumentRecipe recipe;
};

// These numbers are places in the tables of recipes.cpp.
constexpr uint8_t kInt64 = 2, kInt32 = 6, kInt8 = 8;
constexpr uint8_t kNoDimensions = 5;
constexpr uint8_t kFourTimes = 4, kFive = 8;
constexpr uint8_t kFloor = 10, kSame = 13, kAdd = 21;

constexpr Hint kHints[] = {
    {"upsample", "scale_factors", {.source = ArgumentRecipe::kNone}},
    {"_convolution_mode", "padding", {.sizes = {kSame}}},
    {"div", "rounding_mode", {.sizes = {kFloor}}},
    {"scatter.", "reduce", {.sizes = {kAdd}}},
    {"scatter_.", "reduce", {.sizes = {kAdd}}},
    {"addbmm", "batch1", {.rank = 3}},
    {"addbmm", "batch2", {.rank = 3}},
    {"addmv", "self", {.rank = 1}},
    {"affine_grid", "theta", {.rank = 3, .sizes = {0, 2, 3}}},
    {"affine_grid", "size", {.length = 4}},
    {"diagonal_scatter", "src", {.rank = 1}},
    {"fractional_max_pool", "kernel_size", {.sizes = {2, 2, 2}}},
    {"fractional_max_pool", "output_size", {.sizes = {2, 2, 2}}},
    {"fractional_max_pool3d", "random_samples", {.sizes = {0, 0, 3}}},
    {"narrow.Tensor", "start", {.dtype = kInt64, .rank = kNoDimensions}},
    {"randint_like.Tensor", "high", {.dtype = kInt64, .rank = kNoDimensions, .contents = 1}},
    {"layer_norm", "bias", {.source = ArgumentRecipe::kNone}},
    {"nll_loss", "target", {.dtype = kInt64, .rank = 1}},
    {"ormqr", "input2", {.rank = 1}},
    {"int8_", "input", {.sizes = {0, kFourTimes}}},
    {"int8_", "values", {.dtype = kInt8, .sizes = {0, kFourTimes}}},
    {"int8_", "scales", {.sizes = {0, 1}}},
    {"roi_", "input", {.rank = 4}},
    {"roi_", "rois", {.rank = 2, .sizes = {0, kFive}}},
    {"deform_conv2d", "input", {.rank = 4}},
    {"deform_conv2d", "weight", {.rank = 4, .sizes = {0, 0, 1, 1}}},
    {"deform_conv2d", "offset", {.dtype = 1, .rank = 4}},
    {"deform_conv2d", "mask", {.dtype = 1, .rank = 4, .sizes = {0, 1}}},
    {"grouped_mm", "mat2", {.rank = 3}},
    {"spelled_out_attention", "softmax_dtype", {.source = ArgumentRecipe::kNone}},
    {"grouped_mm", "weight", {.rank = 3}},
    {"grouped_mm", "offs", {.dtype = kInt32, .rank = 1}},
};

CallRecipe hinted_call(const Operator& op) {
  CallRecipe call = CallRecipe::of(op);
  const std::string name = op.schema().full_name();
  // Quantised rows come in groups of 32, which is four times this size.
  if (name.find("int8_") != std::string::npos) call.header.size = 4;
  for (const Hint& hint : kHints) {
    for (size_t index = 0; name.find(hint.part_of_operator) != std::string::npos && index < call.arguments.size();
         ++index) {
      if (call.declared(index).name == hint.argument) call.arguments[index] = hint.recipe;
    }
  }
  return call;
}

/// Which check spoke, without the sizes that it quotes.
std::string gist_of(const std::string& message) {
  std::string gist;
  for (const char character : message) {
    if (character >= 'a' && character <= 'z') gist += character;
  }
  return gist;
}

/// Other ranks, dtypes and sizes for all tensors at once, the likeliest last.
std::vector<CallRecipe> obvious_changes(const CallRecipe& start) {
  constexpr uint8_t kSizeOne = 2;
  std::vector<CallRecipe> changes;
  for (const uint8_t size : {kSizeOne, start.header.size}) {
    for (const uint8_t rank : {4, 5, 3, 1, 2, 0}) {
      changes.push_back(start);
      changes.back().header.size = size;
      changes.back().header.rank = rank;
    }
  }
  for (const uint8_t dtype : {4, 2, 1}) changes.emplace_back(start).header.dtype = dtype;
  return changes;
}

std::optional<CallRecipe> search(const CallRecipe& start, int tries) {
  constexpr unsigned kMildBound = 10;
  std::mt19937 random(start.header.operator_hash);
  std::vector<CallRecipe> frontier{start};
  std::set<std::string> gists;
  std::vector<CallRecipe> openings = obvious_changes(start);
  for (CallRecipe recipe = start; tries > 0; --tries) {
    const std::string refusal = refusal_of(recipe);
    if (refusal.empty()) return recipe;
    if (gists.insert(gist_of(refusal)).second) frontier.push_back(recipe);
    if (!openings.empty()) {
      recipe = openings.back();
      openings.pop_back();
      continue;
    }
    // The newest is likeliest to be furthest along.
    recipe = frontier[std::max(random() % frontier.size(), random() % frontier.size())];
    for (uint64_t changes = 1 + random() % 4; changes > 0; --changes) recipe = mutated(recipe, random, kMildBound);
  }
  return std::nullopt;
}

CallRecipe plain_call(std::string_view name, uint8_t size, int rank) {
  CallRecipe recipe = CallRecipe::of(get_operator(name));
  recipe.header.size = size;
  recipe.header.rank = rank - 2;
  return recipe;
}

void add_chains(std::vector<std::string>& programs) {
  constexpr int kChains = 120;
  constexpr std::string_view kHeads[] = {
      "aten::conv2d",    "aten::convolution", "aten::linear", "aten::matmul", "aten::scaled_dot_product_attention",
      "aten::add.Tensor"};
  constexpr std::string_view kTails[] = {
      "aten::batch_norm", "aten::relu",       "aten::relu_",      "aten::add.Tensor",      "aten::add_.Tensor",
      "aten::mul.Tensor", "aten::div.Scalar", "aten::gelu",       "aten::hardtanh",        "aten::softmax.int",
      "aten::layer_norm", "aten::conv2d",     "aten::linear",     "aten::matmul",          "aten::transpose.int",
      "aten::sigmoid",    "aten::rsqrt",      "aten::max_pool2d", "aten::constant_pad_nd", "aten::mean.dim"};
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  for (int chain = 0; chain < kChains; ++chain) {
    const auto size = static_cast<uint8_t>(random() % 6);
    std::string program;
    for (int link = 0; link < 5; ++link) {
      const std::string_view name =
          link == 0 ? kHeads[chain % std::size(kHeads)] : kTails[random() % std::size(kTails)];
      CallRecipe recipe = plain_call(name, size, 4);
      if (name == "aten::linear") recipe.arguments[1].rank = 2;
      if (name == "aten::layer_norm") recipe.arguments[1].length = 1;
      for (size_t index = 1; name == "aten::batch_norm" && index < 5; ++index) recipe.arguments[index].rank = 1;
      if (name.starts_with("aten::conv")) recipe.arguments[1].sizes = {0, 0, uint8_t(chain % 4), uint8_t(chain % 4)};
      // What depends only on weights would be folded away.
      recipe.arguments[0].placement = 1;
      recipe.arguments[0].source = ArgumentRecipe::kLatest;
      if (build_program(program + recipe.bytes()).refusal.empty()) program += recipe.bytes();
    }
    programs.push_back(program);
  }
}

}  // namespace

std::string refusal_of(const CallRecipe& recipe) {
  const Silence silence;
  const GradModeGuard grad_mode(true);
  const MemoryLimitScope memory(4 * *limits().memory_limit);
  try {
    ValueList arguments;
    while (arguments.size() < recipe.arguments.size()) arguments.push_back(recipe.make_argument(arguments.size()));
    checked_call(recipe, arguments);
    return "";
  } catch (const Error& error) {
    return std::string("refused: ") + error.what();
  }
}

CallRecipe mutated(const CallRecipe& recipe, std::mt19937& random, unsigned bound) {
  CallRecipe changed = recipe;
  const auto byte = static_cast<uint8_t>(random() % bound);
  const size_t index = random() % (recipe.arguments.size() + 1);
  if (index == recipe.arguments.size()) {
    uint8_t* fields[] = {&changed.header.size, &changed.header.rank, &changed.header.dtype,
                         &changed.header.attributes[0]};
    *fields[random() % std::size(fields)] = byte;
    return changed;
  }
  // Only the fields that the argument's type reads.
  ArgumentRecipe& argument = changed.arguments[index];
  const std::string& spelling = recipe.declared(index).spelling;
  if (spelling.starts_with("str")) {
    argument.sizes[0] = static_cast<uint8_t>(random());
    return changed;
  }
  std::vector<uint8_t*> fields{&argument.sizes[0], &argument.sizes[0]};
  if (bound > ArgumentRecipe::kSourceCount * 2 || spelling.ends_with('?')) fields.push_back(&argument.source);
  if (spelling.find('[') != std::string::npos)
    fields.insert(fields.end(), {&argument.length, &argument.length, &argument.sizes[1]});
  if (spelling.starts_with("Scalar")) fields.push_back(&argument.dtype);
  if (spelling.starts_with("Tensor") || spelling.starts_with('t') || spelling.starts_with("Any") || spelling.empty()) {
    fields.insert(fields.end(), {&argument.dtype, &argument.rank, &argument.rank, &argument.sizes[1],
                                 &argument.sizes[2], &argument.sizes[3], &argument.contents});
    if (bound > ArgumentRecipe::kSourceCount * 2) fields.insert(fields.end(), 3, &argument.layout);
  }
  *fields[random() % fields.size()] = byte;
  return changed;
}

std::optional<CallRecipe> find_valid_call(const Operator& op) {
  constexpr int kTries = 600;
  // Such a call is made by a pass, around something that it packed.
  const bool takes_opaque =
      op.schema().name.starts_with("modelrun::") && op.schema().str().find("Any") != std::string::npos;
  return search(hinted_call(op), takes_opaque ? 1 : kTries);
}

std::vector<std::string> seed_programs() {
  std::vector<std::string> programs;
  for (const Operator* op : all_operators()) {
    if (!op->is_built_in()) continue;
    CallRecipe recipe = find_valid_call(*op).value_or(CallRecipe::of(*op));
    // A call that depends only on weights would be folded away before any other pass saw it.
    if (!recipe.arguments.empty()) recipe.arguments[0].placement = 1;
    programs.push_back(recipe.bytes());
  }
  add_chains(programs);
  return programs;
}

}  // namespace modelrun::fuzz
