#include <modelrun/files.h>
#include <modelrun/modelrun.h>
#include <modelrun/npy.h>
#include <rapidcheck.h>
#include <sys/resource.h>

#include <csignal>

#include "format/archive.h"
#include "format/limits.h"
#include "tests/format/scratch_folder.h"

namespace modelrun::testing {
namespace {

using ::testing::ElementsAre;

Package package_with(std::vector<Value> constants) {
  Package package;
  package.classes = {std::make_shared<Class>(Class{.name = "test.Empty"})};
  package.root = make_ref<Object>(package.classes[0]);
  package.constants = std::move(constants);
  return package;
}

/// Large enough to be mapped.
Package large_package(float fill) { return package_with({full({format::kMaxReadFileBytes / 2}, fill)}); }

std::string bytes_of(const Tensor& tensor) {
  const Tensor dense = tensor.contiguous();
  return {reinterpret_cast<const char*>(dense.raw_data()), dense.nbytes()};
}

int64_t resident_bytes() {
  int64_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * ::sysconf(_SC_PAGESIZE);
}

class PackageFormat : public ::testing::Test {
 protected:
  Package round_trip(const Package& package) {
    write_package(package, path);
    return read_package(path);
  }

  ScratchFolder folder;
  std::filesystem::path path = folder / "größe 模型.pkg";
};

Value random_value(int depth) {
  ValueList items;
  const int choice = *rc::gen::resize(100, rc::gen::inRange(0, depth > 0 ? 9 : 6));
  for (int left = choice < 6 ? 0 : *rc::gen::inRange(0, 4); left > 0; --left) items.push_back(random_value(depth - 1));
  std::vector<std::pair<Value, Value>> entries;
  for (const Value& item : items) entries.emplace_back(100 - std::ssize(entries), item);
  const Value choices[] = {Value(),
                           *rc::gen::arbitrary<bool>(),
                           *rc::gen::arbitrary<int64_t>(),
                           *rc::gen::arbitrary<double>(),
                           std::complex(*rc::gen::arbitrary<double>(), *rc::gen::arbitrary<double>()),
                           *rc::gen::container<std::string>(rc::gen::inRange<char>(0, 127)),
                           Value::list(items),
                           Value::tuple(items),
                           Value::dict(entries)};
  return choices[choice];
}

TEST_F(PackageFormat, RandomValuesSurvive) {
  EXPECT_TRUE(rc::check([&] {
    const Value value = random_value(4);
    RC_ASSERT(round_trip(package_with({value})).constants[0].repr() == value.repr());
  }));
}

TEST_F(PackageFormat, RandomViewsOfOneStorageSurvive) {
  const auto storage = make_ref<Storage>(8192, Device());
  for (size_t index = 0; index < storage->size(); ++index) storage->data()[index] = static_cast<std::byte>(index % 251);
  EXPECT_TRUE(rc::check([&] {
    const auto below = [](int64_t end) { return *rc::gen::resize(100, rc::gen::inRange<int64_t>(0, end)); };
    std::vector<Value> views;
    for (int64_t left = 1 + below(3); left > 0; --left) {
      const DType dtype = *rc::gen::element(DType::UInt8, DType::Float16, DType::Int32, DType::Complex128);
      views.emplace_back(Tensor(storage, dtype, {below(4), below(5)}, {below(20), below(20)}, below(300)));
    }
    const Package loaded = round_trip(package_with(views));
    for (size_t index = 0; index < views.size(); ++index) {
      const Tensor& tensor = loaded.constants[index].to_tensor();
      RC_ASSERT(loaded.constants[index].repr() == views[index].repr());
      RC_ASSERT(tensor.strides().str() == views[index].to_tensor().strides().str());
      RC_ASSERT(bytes_of(tensor) == bytes_of(views[index].to_tensor()));
      RC_ASSERT(tensor.storage().get() == loaded.constants[0].to_tensor().storage().get());
    }
  }));
}

TEST_F(PackageFormat, KeepsOddValues) {
  const Type point = Type::parse("geometry.Point(x : int, y : float)");
  const Package loaded = round_trip(package_with({-0.0, double{NAN}, INT64_MIN, std::string("a\0λ", 4),
                                                  Device("cuda:1"), make_ref<Tuple>(ValueList{1, 2.0}, point)}));
  EXPECT_TRUE(std::signbit(loaded.constants[0].to_double()));
  EXPECT_TRUE(std::isnan(loaded.constants[1].to_double()));
  EXPECT_EQ(loaded.constants[2].to_int(), INT64_MIN);
  EXPECT_EQ(loaded.constants[3].to_string(), std::string("a\0λ", 4));
  EXPECT_EQ(loaded.constants[4].to_device(), Device("cuda:1"));
  EXPECT_EQ(loaded.constants[5].to_tuple().type, point);
}

TEST_F(PackageFormat, KeepsIdentityAndStoresTiedWeightsOnce) {
  const Tensor weight = ones({1024, 256});
  const Value list = Value::list({1});
  const Package loaded =
      round_trip(package_with({weight, weight, weight.transpose(0, 1), list, list, Value::list({1})}));
  const std::vector<Value>& values = loaded.constants;
  EXPECT_EQ(values[0].identity(), values[1].identity());
  EXPECT_EQ(values[0].to_tensor().storage(), values[2].to_tensor().storage());
  EXPECT_EQ(values[3].identity(), values[4].identity());
  EXPECT_NE(values[3].identity(), values[5].identity());
  EXPECT_LT(std::filesystem::file_size(path), weight.nbytes() + 8192);
}

TEST_F(PackageFormat, StoresOnlyTheUsedRangeAndAlignsIt) {
  const Tensor large = zeros({1 << 20}, DType::UInt8);
  const Package loaded = round_trip(package_with({large.narrow(0, 70'001, 3), tensor<double>({1, 2})}));
  EXPECT_LT(std::filesystem::file_size(path), 8192);
  for (const Value& value : loaded.constants)
    EXPECT_EQ(reinterpret_cast<uintptr_t>(value.to_tensor().raw_data()) % 64, 0);
}

TEST_F(PackageFormat, KeepsGraphsSchemasAndRules) {
  auto function = std::make_shared<Function>();
  function->schema = Schema::parse("forward(test.Empty self, Tensor(a!) λ, *, int[2] pad=1, str? s=None) -> Tensor");
  function->graph = ir::parse(R"(graph(%self : test.Empty, %λ : Float(*, 3), %pad : int[], %s : str?):
  %c : bool = prim::isinstance[types=[int, Tensor]](%s), scope: a.b # m.py:3:7
  %n : int = prim::Constant[value=3]()
  %y : Tensor = prim::Loop(%n, %c, %λ)
    block0(%i : int, %x : Tensor):
      %z : Tensor = aten::add.Scalar(%x, %i) # m.py:4:1
      -> (%c, %z)
  return (%y))");
  function->symbols = {{"batch", 2, 9}};
  function->input_rules = {
      {.argument = 1, .path = {"key", 0}, .dtype = DType::Int8, .sizes = {{0, 4, -1}, {{}, 1, 3}}}};
  Package package = package_with({});
  package.functions["f"] = function;
  package.operator_schemas = {Schema::parse("custom::f.out(Tensor x, ...) -> (Tensor a, int b)")};
  package.metadata = {{"author", "λ"}};

  const Package loaded = round_trip(package);
  const Function& copy = *loaded.functions.at("f");
  EXPECT_EQ(ir::print(copy.graph), ir::print(function->graph));
  EXPECT_EQ(copy.schema.str(), function->schema.str());
  EXPECT_EQ(loaded.operator_schemas.at(0).str(), package.operator_schemas[0].str());
  EXPECT_EQ(loaded.metadata, package.metadata);
  EXPECT_THAT(copy.symbols, ElementsAre(::testing::FieldsAre("batch", 2, 9)));
  const InputRule& rule = copy.input_rules.at(0);
  EXPECT_EQ(Value(rule.path).repr(), "['key', 0]");
  EXPECT_EQ(rule.dtype, DType::Int8);
  EXPECT_THAT(rule.sizes, ElementsAre(::testing::FieldsAre(0, 4, -1), ::testing::FieldsAre(std::nullopt, 1, 3)));

  write_package(loaded, folder / "again.pkg");
  EXPECT_EQ(contents_of(folder / "again.pkg"), contents_of(path));
}

TEST_F(PackageFormat, RefusesToWriteWhatCannotBeRead) {
  const Value cycle = Value::list();
  cycle.to_list().items.push_back(cycle);
  EXPECT_THAT([&] { write_package(package_with({cycle}), path); }, fails_with("contains itself"));
  cycle.to_list().items.clear();

  Value deep;
  for (uint32_t level = 0; level < format::kMaxNesting; ++level) deep = Value::list({deep});
  EXPECT_THAT([&] { write_package(package_with({deep}), path); }, fails_with("nested more than 256"));
  EXPECT_THAT([&] { write_package(package_with({"\xff"}), path); }, fails_with("not UTF-8"));
  const Tensor bad_bool(full({1}, 2, DType::UInt8).storage(), DType::Bool, {1}, {1});
  EXPECT_THAT([&] { write_package(package_with({bad_bool}), path); }, fails_with("neither 0 nor 1"));
  EXPECT_EQ(folder.file_count(), 0);
}

TEST_F(PackageFormat, AFailedWriteLeavesTheOldFileAndNothingElse) {
  write_package(package_with({1}), path);
  const std::string before = contents_of(path);
  rlimit usual{};
  ::getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit tight = {100'000, usual.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  ::setrlimit(RLIMIT_FSIZE, &tight);
  EXPECT_THAT([&] { write_package(large_package(1), path); }, fails_with("File too large"));
  EXPECT_THAT([&] { write_npy(ones({100'000}), path); }, fails_with("File too large"));
  ::setrlimit(RLIMIT_FSIZE, &usual);
  std::signal(SIGXFSZ, handler);
  EXPECT_EQ(contents_of(path), before);
  EXPECT_EQ(folder.file_count(), 1);
}

TEST_F(PackageFormat, ReplacingKeepsLinksAndPermissions) {
  using std::filesystem::perms;
  write_file(path, "old");
  std::filesystem::permissions(path, perms::owner_read | perms::owner_write);
  std::filesystem::create_symlink(path, folder / "link");
  write_package(package_with({7}), folder / "link");
  EXPECT_EQ(read_package(path).constants[0].to_int(), 7);
  EXPECT_EQ(std::filesystem::status(path).permissions(), perms::owner_read | perms::owner_write);
  ASSERT_EQ(::mkfifo((folder / "pipe").c_str(), 0600), 0);
  EXPECT_THAT([&] { write_file(folder / "pipe", "x"); }, fails_with("not a regular file"));
  EXPECT_THAT([&] { read_package(folder / "pipe"); }, fails_with("not a regular file"));
}

TEST_F(PackageFormat, WritesToMappedWeightsStayPrivateAndSurviveRelease) {
  const Package loaded = round_trip(large_package(1));
  const Tensor weight = loaded.constants[0].to_tensor();
  EXPECT_EQ(reinterpret_cast<uintptr_t>(weight.raw_data()) % 4096, 0);
  EXPECT_EQ(std::ranges::count(weight.to_vector<float>(), 1), weight.numel());
  reinterpret_cast<float*>(weight.raw_data())[50'000] = 5;
  const int64_t before = resident_bytes();
  loaded.file->release_pages(*weight.storage());
  EXPECT_GT(before - resident_bytes(), static_cast<int64_t>(weight.nbytes() / 2));
  EXPECT_EQ(weight.data<const float>()[90'000], 1);
  EXPECT_EQ(weight.data<const float>()[50'000], 5);
  EXPECT_EQ(read_package(path).constants[0].to_tensor().data<const float>()[50'000], 1);
}

TEST_F(PackageFormat, RenamingOverAMappedPackageIsHarmless) {
  const Package loaded = round_trip(large_package(1));
  write_package(large_package(2), path);
  loaded.file->check_unchanged();
  EXPECT_EQ(loaded.constants[0].to_tensor().data<const float>()[50'000], 1);
}

TEST_F(PackageFormat, OverwritingAMappedPackageIsNoticed) {
  const Package loaded = round_trip(large_package(1));
  const auto modified = std::filesystem::last_write_time(path);
  write_package(large_package(2), folder / "other.pkg");
  overwrite(path, contents_of(folder / "other.pkg"));
  EXPECT_THAT([&] { loaded.file->check_unchanged(); }, fails_with("modified in place"));
  std::filesystem::last_write_time(path, modified);
  EXPECT_THAT([&] { loaded.file->check_unchanged(); }, fails_with("modified in place"));
}

TEST_F(PackageFormat, ANewDateIsHarmlessAndOneNewByteIsNot) {
  const Package loaded = round_trip(large_package(1));
  const auto modified = std::filesystem::last_write_time(path);
  std::filesystem::last_write_time(path, modified + std::chrono::hours(1));
  loaded.file->check_unchanged();
  std::fstream(path, std::ios::in | std::ios::out).seekp(100'001).put('x');
  std::filesystem::last_write_time(path, modified);
  EXPECT_THAT([&] { loaded.file->check_unchanged(); }, fails_with("modified in place"));
}

TEST_F(PackageFormat, ADetachedStorageOutlastsItsFile) {
  const Package loaded = round_trip(large_package(1));
  const Tensor weight = loaded.constants[0].to_tensor();
  float* elements = weight.data<float>();
  elements[50'000] = 5;
  EXPECT_TRUE(loaded.file->is_mapped(*weight.storage()));
  loaded.file->detach(*weight.storage());
  EXPECT_FALSE(loaded.file->is_mapped(*weight.storage()));
  loaded.file->release_pages(*weight.storage());
  overwrite(path, "");
  EXPECT_EQ(std::count(elements, elements + weight.numel(), 1), weight.numel() - 1);
  EXPECT_EQ(elements[50'000], 5);
}

TEST_F(PackageFormat, AnyStoredEntryIsFoundWhereItLies) {
  const std::string first(100, 'a');
  const format::NewEntry entries[] = {{"first", {format::bytes_of(first)}}, {"second", {format::bytes_of("bcd")}}};
  format::write_archive(path, entries, format::FirstEntry::Unaligned);
  const std::string contents = contents_of(path);
  for (const format::InputFile& file : {format::InputFile(path), format::InputFile(format::bytes_of(contents))}) {
    const format::ArchiveReader archive(file);
    EXPECT_EQ(archive.data_offset(*archive.find("first")), contents.find(first));
    EXPECT_EQ(archive.data_offset(*archive.find("second")), contents.find("bcd"));
  }
}

TEST_F(PackageFormat, StreamsHoldTheSameBytesAsFiles) {
  std::stringstream stream;
  stream.exceptions(std::ios::failbit | std::ios::eofbit);
  write_package(large_package(3), stream);
  write_package(large_package(3), path);
  EXPECT_TRUE(stream.str() == contents_of(path));
  EXPECT_EQ(read_package(stream).constants[0].to_tensor().data<const float>()[50'000], 3);
  std::ifstream absent(folder / "absent");
  EXPECT_THAT([&] { load(absent); }, fails_with("not open"));
  std::ofstream closed;
  EXPECT_THAT([&] { write_package(package_with({}), closed); }, fails_with("the stream failed"));
}

TEST_F(PackageFormat, ASmallPackageIsFreeOfItsFile) {
  const Package loaded = round_trip(package_with({tensor<float>({1, 2})}));
  overwrite(path, "");
  loaded.file->check_unchanged();
  EXPECT_THAT(loaded.constants[0].to_tensor().to_vector<float>(), ElementsAre(1, 2));
}

TEST_F(PackageFormat, ChecksumsCoverTheWeightsAndTheProgram) {
  write_package(large_package(1), path);
  verify_weights(path);
  std::string bytes = contents_of(path);
  bytes[100'000] ^= 1;
  overwrite(path, bytes);
  read_package(path);
  EXPECT_THAT([&] { verify_weights(path); }, fails_with("'weights.bin' is damaged"));
  bytes[bytes.find("test.Empty")] = 'T';
  overwrite(path, bytes);
  EXPECT_THAT([&] { read_package(path); }, fails_with("'program.fb' is damaged"));
}

const std::filesystem::path kVersion1 = MODELRUN_SOURCE_DIR "/tests/fixtures/format_v1.pkg";

TEST_F(PackageFormat, APackageCutAtAnyLengthIsRefused) {
  const std::string whole = contents_of(kVersion1);
  overwrite(path, whole);
  for (size_t length = whole.size() - 1; length > 0; --length) {
    std::filesystem::resize_file(path, length);
    ASSERT_THAT([&] { read_package(path); }, fails_with("truncated")) << length;
  }
}

// This file was written by the first release. It is never regenerated.
TEST(FormatVersion1, AlwaysLoadsAndGivesTheSameValues) {
  for (const bool optimize : {true, false}) {
    const Module module = load(kVersion1, {.optimize = optimize});
    const Tensor x = tensor<float>({1, 2});
    EXPECT_THAT(module.forward({x}).to_tensor().to_vector<float>(), ElementsAre(5.5, 10.5));
    EXPECT_THAT(module.forward({x}, {{"turns", 2}}).to_tensor().to_vector<float>(), ElementsAre(27, 58));
    EXPECT_THAT(module.forward({x}, {{"negate", true}}).to_tensor().to_vector<float>(), ElementsAre(-5.5, -10.5));
    EXPECT_THAT([&] { module.forward({ones({3})}); }, fails_with("'x'"));
    EXPECT_EQ(module.run_method("count", {"a"}).repr(), "(6, {'seen': ['start', 'a'], 'none': []})");
    EXPECT_EQ(module.run_method("count", {"λ"}).repr(), "(7, {'seen': ['start', 'a', 'λ'], 'none': []})");
    EXPECT_TRUE(module.attr("tied").to_tensor().is_same(module.attr("layer.weight").to_tensor()));
    EXPECT_EQ(module.parameters().size(), 1);
    EXPECT_EQ(module.metadata().at("purpose"), "format version 1");
  }
}

TEST(Npy, AFileCutAtAnyLengthIsRefused) {
  const ScratchFolder folder;
  write_npy(ones({2, 3}), folder / "x.npy");
  for (size_t length = std::filesystem::file_size(folder / "x.npy") - 1; length > 0; --length) {
    std::filesystem::resize_file(folder / "x.npy", length);
    ASSERT_THAT([&] { read_npy(folder / "x.npy"); }, fails_with("truncated")) << length;
  }
}

TEST(Npz, EntryNamesStayInsideTheirFolderAndDistinct) {
  const ScratchFolder folder;
  const Tensor x = ones({250});
  write_npz({{"../up", x}, {"/a\\b\n", x}, {"_a_b_", x}, {"", x}, {"λ.0", x}}, folder / "x.npz");
  std::vector<std::string> names;
  for (const auto& [name, array] : read_npz(folder / "x.npz")) names.push_back(name);
  EXPECT_THAT(names, ElementsAre("_._up", "_a_b_", "_a_b__2", "_", "λ.0"));
  EXPECT_THAT([&] { read_npz(folder / "x.npz", 5000); }, fails_with("more than the limit of 5000 bytes"));
}

}  // namespace
}  // namespace modelrun::testing
