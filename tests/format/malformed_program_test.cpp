#include <modelrun/package.h>

#include <random>

#include "format/limits.h"
#include "format/package_generated.h"
#include "format/program.h"
#include "tests/format/scratch_folder.h"

namespace modelrun::testing {
namespace {

using flatbuffers::Offset;
using Indices = std::vector<uint32_t>;

constexpr uint64_t kWeightBytes = 256;

Package decode(std::span<const std::byte> program) {
  return format::decode_program(program, kWeightBytes, [](size_t, uint64_t, uint64_t size) {
    return zeros({static_cast<int64_t>(size)}, DType::UInt8).storage();
  });
}

/// A valid program with an empty module, for each test to spoil in one way.
class MalformedProgram : public ::testing::Test {
 protected:
  Package read() {
    const std::vector<uint8_t> text(strings.begin(), strings.end());
    std::vector<Offset<fb::Function>> functions;
    if (!code.empty()) functions.push_back(fb::CreateFunctionDirect(builder, 1, fb::CreateSchema(builder), &code));
    fb::FinishProgramBuffer(builder, fb::CreateProgramDirect(builder, version, &text, &string_ends, &types, &storages,
                                                             &tensors, &classes, &values, nullptr, &functions, root,
                                                             nullptr, nullptr, nullptr, &zero_storages));
    return decode({reinterpret_cast<const std::byte*>(builder.GetBufferPointer()), builder.GetSize()});
  }
  void expect_refusal(const std::string& text) {
    try {
      read();
      ADD_FAILURE() << "the program was accepted";
    } catch (const Error& error) {
      EXPECT_THAT(error.what(), ::testing::HasSubstr(text));
    }
  }
  void add_value(fb::ValueKind kind, uint32_t index, const Indices& items = {}) {
    values.push_back(fb::CreateValueDirect(builder, kind, 0, 0, index, &items));
  }
  void add_type(fb::TypeKind kind, const Indices& elements) {
    types.push_back(fb::CreateTypeDirect(builder, kind, &elements));
  }
  void add_tensor(uint8_t dtype, const std::vector<int64_t>& sizes, const std::vector<int64_t>& strides,
                  int64_t offset = 0) {
    tensors.push_back(fb::CreateTensorDirect(builder, 0, dtype, &sizes, &strides, offset));
  }

  flatbuffers::FlatBufferBuilder builder;
  uint32_t version = 1;
  std::string strings = "a::b";
  Indices string_ends = {0, 4};
  std::vector<Offset<fb::Type>> types = {fb::CreateType(builder)};
  std::vector<fb::Storage> storages = {{0, 64}};
  std::vector<Offset<fb::Tensor>> tensors;
  std::vector<Offset<fb::Class>> classes = {fb::CreateClass(builder, 1)};
  std::vector<Offset<fb::Value>> values = {fb::CreateValue(builder, fb::ValueKind::Object)};
  std::vector<uint64_t> zero_storages;
  uint32_t root = 0;
  Indices code;
};

/// The statements after the message spoil the program.
#define REFUSES(name, message, ...) \
  TEST_F(MalformedProgram, name) {  \
    __VA_ARGS__;                    \
    expect_refusal(message);        \
  }

TEST_F(MalformedProgram, IsValidUntilSpoilt) {
  code = {1, 0, 0, 1, 1, 0, 0, 0, 1, 0, 0, 1, 0, 0, 1, 1};
  EXPECT_EQ(read().functions.at("a::b")->graph.body().nodes.at(0)->kind, "a::b");
}

REFUSES(NewerVersion, "format version 3, which is newer", version = 3)
REFUSES(NoVersion, "no format version", version = 0)
REFUSES(StringPastTheText, "string 1 lies outside", string_ends = {0, 5})
REFUSES(StringsOutOfOrder, "string 2 lies outside", string_ends = {0, 4, 2})
REFUSES(CutCharacter, "not UTF-8", strings = "abc\xce")
REFUSES(TableLeftOut, "class 0 is out of range", classes.clear())
REFUSES(RootOutOfRange, "value 7 is out of range", root = 7)
REFUSES(RootNotAnObject, "not an object", add_value(fb::ValueKind::Int, 0), root = 1)
REFUSES(ClassTwice, "appears twice", classes.push_back(classes[0]))
REFUSES(UnknownTypeKind, "type 1: unknown kind of type 99", add_type(fb::TypeKind{99}, {}))
REFUSES(TypeInsideItself, "type 1 is out of range", add_type(fb::TypeKind::List, {1}))
REFUSES(DictTypeWithoutValues, "expected 2 element type(s)", add_type(fb::TypeKind::Dict, {0}))
REFUSES(UnknownValueKind, "value 1: unknown kind of value 99", add_value(fb::ValueKind{99}, 0))
REFUSES(ValueInsideItself, "value 1 is out of range", add_value(fb::ValueKind::List, 0, {1}))
REFUSES(KeyWithoutValue, "key without a value", add_value(fb::ValueKind::Dict, 0, {0}))
REFUSES(ObjectWithSpareSlot, "has 0 attribute(s)", add_value(fb::ValueKind::Object, 0, {0}))
REFUSES(StoragePastTheWeights, "storage 1 lies outside", storages.emplace_back(192, 65))
REFUSES(StorageThatWrapsAround, "storage 1 lies outside", storages.emplace_back(64, UINT64_MAX - 10))
REFUSES(MisalignedStorage, "storage 1 is misaligned", storages.emplace_back(65, 1))
REFUSES(OverlappingStorages, "overlaps", storages.emplace_back(0, 64))
REFUSES(TooManyZeros, "storages of zeros come to more", zero_storages = {64, UINT64_MAX - 10})
REFUSES(UnknownDtype, "tensor 0", add_tensor(8, {1}, {1}))
REFUSES(TensorPastItsStorage, "tensor 0", add_tensor(6, {17}, {1}))
REFUSES(NegativeSize, "tensor 0", add_tensor(6, {-1}, {1}))
REFUSES(NegativeStride, "tensor 0", add_tensor(6, {2}, {-1}, 1))
REFUSES(NegativeOffset, "tensor 0", add_tensor(6, {1}, {1}, -1))
REFUSES(ExtentThatOverflows, "tensor 0", add_tensor(6, {5}, {int64_t{1} << 62}))
REFUSES(OffsetThatOverflows, "tensor 0", add_tensor(6, {1}, {1}, int64_t{1} << 62))
REFUSES(CountThatOverflows, "tensor 0", add_tensor(6, {int64_t{1} << 32, int64_t{1} << 32}, {0, 0}))
REFUSES(MissingStride, "2 size(s), but 1 stride(s)", add_tensor(6, {1, 1}, {1}))
REFUSES(RankTooHigh, "more than 64 dimensions", add_tensor(6, std::vector<int64_t>(65, 1), std::vector<int64_t>(65, 1)))
REFUSES(VariableOutOfRange, "function 0: variable 1 is out of range", code = {1, 0, 0, 0, 1, 1})
REFUSES(HugeCount, "ends too soon", code = {0, UINT32_MAX})
REFUSES(WordsAfterTheEnd, "after its end", code = {0, 0, 0, 0})
REFUSES(LocationOutOfRange, "location 4 is out of range", code = {0, 1, 1, 0, 5})

TEST_F(MalformedProgram, BlocksNestedTooDeep) {
  for (int level = 0; level < 100'000; ++level) code.insert(code.end(), {0, 1, 1, 0, 0, 0, 0, 1});
  expect_refusal("nested more than 256 deep");
}

TEST_F(MalformedProgram, ValuesNestedTooDeep) {
  for (uint32_t level = 0; level < 1000; ++level) add_value(fb::ValueKind::List, 0, {level});
  expect_refusal("nested more than 256 deep");
}

TEST_F(MalformedProgram, ValuesThatDoubleAtEachLevel) {
  for (uint32_t level = 0; level < 100; ++level) add_value(fb::ValueKind::Tuple, 0, {level, level});
  expect_refusal("expand beyond the limit");
}

TEST_F(MalformedProgram, TypesThatDoubleAtEachLevel) {
  for (uint32_t level = 0; level < 100; ++level) add_type(fb::TypeKind::Tuple, {level, level});
  expect_refusal("expand beyond the limit");
}

TEST_F(MalformedProgram, OneLongStringUsedOften) {
  strings.append(100'000, 'x');
  string_ends.push_back(strings.size());
  for (int use = 0; use < 10'000; ++use) add_value(fb::ValueKind::String, 2);
  expect_refusal("expand beyond the limit");
}

TEST_F(MalformedProgram, OneLongVectorSharedByManyTables) {
  const auto items = builder.CreateVector(Indices(10'000, 0));
  for (int use = 0; use < 10'000; ++use)
    values.push_back(fb::CreateValue(builder, fb::ValueKind::List, 0, 0, 0, items));
  expect_refusal("tables overlap");
}

TEST_F(MalformedProgram, MisalignedSizes) {
  builder.Align(8);
  const auto longs = builder.CreateVector(Indices{1, 0, 0});
  *reinterpret_cast<uint32_t*>(builder.GetCurrentBufferPointer()) = 1;
  tensors.push_back(fb::CreateTensor(builder, 0, 6, longs.o, longs.o));
  expect_refusal("misaligned");
}

// The archive's checksum would catch all of these, so they go straight to the decoder.
TEST(DamagedProgram, IsRefusedOrDecodesToSomethingThatCanBeVerified) {
  const std::vector<std::byte> whole =
      format::encode_program(read_package(MODELRUN_SOURCE_DIR "/tests/fixtures/format_v1.pkg")).program;
  verify_package(decode(whole));
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  int refused = 0;
  for (size_t position = 0; position < whole.size(); ++position) {
    std::vector<std::byte> damaged = whole;
    damaged[position] ^= static_cast<std::byte>(1U << (random() % 8));
    try {
      verify_package(decode(damaged));
    } catch (const Error&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, whole.size() / 2);
}

}  // namespace
}  // namespace modelrun::testing
