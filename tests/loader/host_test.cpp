// modelrun as a guest in someone else's process, and beside other processes that touch its files.

#include <fmt/format.h>
#include <modelrun/files.h>
#include <modelrun/operator.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>
#include <xmmintrin.h>

#include <clocale>
#include <csignal>

#include "tests/format/scratch_folder.h"
#include "tests/runtime/sample_models.h"
#include "tests/runtime/text_modules.h"

namespace modelrun::testing {
namespace {

using ::testing::Each;

constexpr const char* kProduct = R"(graph(%self : test.M, %x : Tensor):
  %weight : Tensor = prim::GetAttr[name="weight"](%self)
  %y : Tensor = aten::matmul(%x, %weight)
  return (%y))";

/// Large enough to be mapped.
Package large_package(float value) {
  return package_of_graphs({{"forward", kProduct}}, {{"weight", full({2, 600'000}, value)}});
}

float first_answer(const Module& module) { return *module.forward({ones({2})}).to_tensor().data<const float>(); }

/// The wait status of a child that runs `work`. An alarm ends one that hangs.
int status_of_child(const std::function<bool()>& work) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    _exit(work() ? 0 : 1);
  }
  int status = 0;
  waitpid(child, &status, 0);
  return status;
}

/// Makes the C and C++ libraries write numbers as in Germany while it lives. Few machines have that locale installed.
class GermanNumbers {
 public:
  GermanNumbers() {
    overwrite(folder_ / "map", "<escape_char> /\nCHARMAP\n<U0000>..<U007F> /x00\nEND CHARMAP\n");
    overwrite(folder_ / "source", "LC_NUMERIC\ndecimal_point \",\"\nthousands_sep \".\"\ngrouping 3\nEND LC_NUMERIC\n");
    // It complains about the categories that are left out.
    status_of_child([&] {
      close(STDERR_FILENO);
      return execlp("localedef", "localedef", "--quiet", "-c", "-f", (folder_ / "map").c_str(), "-i",
                    (folder_ / "source").c_str(), (folder_ / "de").c_str(), nullptr) == 0;
    });
    setenv("LOCPATH", (folder_ / "").c_str(), 1);
    std::locale::global(std::locale(std::locale::classic(), new Punctuation));
    std::setlocale(LC_NUMERIC, "de");
  }
  GermanNumbers(const GermanNumbers&) = delete;
  GermanNumbers& operator=(const GermanNumbers&) = delete;
  ~GermanNumbers() {
    std::locale::global(std::locale::classic());
    unsetenv("LOCPATH");
  }

 private:
  struct Punctuation : std::numpunct<char> {
    char do_decimal_point() const override { return ','; }
    char do_thousands_sep() const override { return '.'; }
    std::string do_grouping() const override { return "\3"; }
  };

  ScratchFolder folder_;
};

TEST(Host, ItsLocaleChangesNoNumberAndIsLeftAlone) {
  const GermanNumbers german;
  ASSERT_EQ(std::to_string(0.5), "0,500000");
  register_op("german::scale(Tensor x, float by=0.25) -> Tensor", [](const Tensor& x, double by) { return x * by; });
  const std::string graph = R"(graph(%self : test.M, %x : Tensor):
    %y : Tensor = german::scale(%x)
    %text : str = prim::Constant[value="1234.5"]()
    %pattern : str = prim::Constant[value="%.2f %s"]()
    %literal : float = prim::Constant[value=1000.5]()
    %number : float = aten::Float(%text)
    %both : str = aten::percentFormat(%pattern, %number, %literal)
    %all : Any = prim::TupleConstruct(%y, %both)
    return (%all))";
  const Value result = module_of(ir::print(ir::parse(graph))).forward({full({1}, 8)});
  EXPECT_EQ(result.items()[0].to_tensor().item<float>(), 2);
  EXPECT_EQ(result.items()[1].to_string(), "1234.50 1000.5");
  EXPECT_EQ(std::to_string(0.5), "0,500000");
}

TEST(Host, ItsFloatingPointModeIsLeftAlone) {
  constexpr unsigned kFlags = _MM_EXCEPT_MASK;
  const unsigned usual = _mm_getcsr() & ~kFlags;
  for (const unsigned mode : {usual, usual | _MM_FLUSH_ZERO_ON | _MM_ROUND_UP}) {
    _mm_setcsr(mode);
    const Module module = load(network(), {.threads = 2});
    module.forward({noise({1, 4, 12, 12}, 0)});
    EXPECT_ANY_THROW(module.forward({ones({1})}));
    EXPECT_EQ(_mm_getcsr() & ~kFlags, mode);
  }
  _mm_setcsr(usual);
}

TEST(Host, AForkedChildCanCall) {
  const Module module = module_of(kProduct, {{"weight", ones({256, 256})}}, {.threads = 2});
  const auto is_right = [&] {
    return ::testing::Value(module.forward({ones({256, 256})}).to_tensor().to_vector<float>(), Each(256));
  };
  ASSERT_TRUE(is_right());
  EXPECT_EQ(status_of_child([&] { return is_right() && load(network()).forward({ones({1, 4, 9, 9})}).is_tensor(); }),
            0);
  EXPECT_TRUE(is_right());
}

TEST(Files, ResultsOutliveTheirModuleAndItsFile) {
  const ScratchFolder folder;
  const std::string getter =
      "graph(%self : test.M):\n %w : Tensor = prim::GetAttr[name=\"weight\"](%self)\n return (%w)";
  write_package(package_of_graphs({{"forward", getter}}, {{"weight", full({1'200'000}, 3)}}), folder / "model.pkg");
  const Tensor mapped = load(folder / "model.pkg").forward().to_tensor();
  const Tensor computed = load(large_package(2)).forward({ones({2})}).to_tensor();
  std::filesystem::remove(folder / "model.pkg");
  EXPECT_EQ(mapped.select(0, -1).item<float>(), 3);
  EXPECT_EQ(computed.select(0, -1).item<float>(), 4);
}

TEST(Files, WritingOverALoadedPackageDoesNotDisturbIt) {
  const ScratchFolder folder;
  write_package(large_package(1), folder / "model.pkg");
  const Module module = load(folder / "model.pkg");
  write_package(large_package(2), folder / "model.pkg");
  EXPECT_EQ(first_answer(module), 2);
  EXPECT_EQ(first_answer(load(folder / "model.pkg")), 4);
}

TEST(Files, NothingReadsAMappedPackageThatWasCutShort) {
  const ScratchFolder folder;
  write_package(large_package(1), folder / "model.pkg");
  Module module = load(folder / "model.pkg");
  overwrite(folder / "model.pkg", "");
  EXPECT_THAT([&] { first_answer(module); }, fails_with("modified in place"));
  EXPECT_THAT([&] { module.to(DType::Float64); }, fails_with("modified in place"));
  EXPECT_THAT([&] { module.clone(); }, fails_with("modified in place"));
  EXPECT_THAT([&] { module.parameters(); }, fails_with("modified in place"));
  EXPECT_THAT([&] { module.optimized_graph("forward"); }, fails_with("modified in place"));
}

TEST(Files, AKillDuringAWriteLeavesTheOldFileWhole) {
  const ScratchFolder folder;
  write_package(large_package(1), folder / "model.pkg");
  const Package newer = large_package(2);
  for (const rlim_t written : {100, 5000, 4'000'000}) {
    // The signal for a file that grows too large comes at a known byte.
    const int status = status_of_child([&] {
      const rlimit limit{written, written};
      setrlimit(RLIMIT_FSIZE, &limit);
      std::signal(SIGXFSZ, [](int) { std::raise(SIGKILL); });
      write_package(newer, folder / "model.pkg");
      return true;
    });
    ASSERT_TRUE(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
    verify_weights(folder / "model.pkg");
    EXPECT_EQ(read_package(folder / "model.pkg").root->slots[0].to_tensor().data<const float>()[0], 1);
  }
}

TEST(Files, NamesMayBeInAnyScript) {
  const ScratchFolder folder;
  const std::filesystem::path path = folder / "größe 模型" / "model.pkg";
  std::filesystem::create_directory(path.parent_path());
  write_package(package_of_graphs({{"forward", "graph(%self : test.M, %λ : int):\n return (%λ)"}}), path);
  EXPECT_EQ(load(path).forward({}, {{"λ", 7}}).to_int(), 7);
}

}  // namespace
}  // namespace modelrun::testing
