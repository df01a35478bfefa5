#include "tests/fuzz/targets.h"

#include <modelrun/files.h>
#include <modelrun/npy.h>
#include <sys/mman.h>
#include <unistd.h>

#include <fstream>
#include <sstream>

#include "core/tensor/allocator.h"
#include "format/file.h"
#include "tests/fuzz/harness.h"
#include "tests/fuzz/program_builder.h"
#include "tests/fuzz/torchscript_targets.h"
#include "tests/fuzz/valid_calls.h"
#include "tests/runtime/text_modules.h"

namespace modelrun::fuzz {
namespace {

constexpr LoadOptions kOneThread{.threads = 1};
constexpr const char* kFixture = MODELRUN_SOURCE_DIR "/tests/fixtures/format_v1.pkg";

/// The readers take paths.
class MemoryFile {
 public:
  explicit MemoryFile(std::string_view contents) : descriptor_(memfd_create("input", 0)) {
    require(::write(descriptor_.get(), contents.data(), contents.size()) == std::ssize(contents), "cannot write");
  }
  std::string path() const { return fmt::format("/proc/self/fd/{}", descriptor_.get()); }

 private:
  format::Descriptor descriptor_;
};

std::string contents_of(const std::filesystem::path& path) {
  std::ostringstream text;
  text << std::ifstream(path, std::ios::binary).rdbuf();
  return text.str();
}

std::vector<std::string> text_seeds() {
  return {
      R"(graph(%self : test.M, %x : Float(*, 3, strides=[3, 1], requires_grad=0, device=cpu), %turns : int):
  %true : bool = prim::Constant[value=1]()
  %y : Tensor = prim::Loop(%turns, %true, %x) # model.py:12:8
    block0(%i : int, %carried : Tensor):
      %next : Float(4:5, 5:1) = aten::add.Tensor(%carried, %x), scope: a.b
      -> (%true, %next)
  return (%y))",
      R"(graph(%self : test.M, %flag : bool, %items : Tensor[], %maybe : int?):
  %weight : Tensor = prim::GetAttr[name="weight"](%self)
  %sizes : int[] = prim::GetAttr[name="sizes"](%self)
  %is : bool = prim::isinstance[types=[int, Tensor]](%maybe)
  %out : Any = prim::If(%flag)
    block0():
      %more : Tensor[] = aten::append(%items, %weight)
      %joined : Tensor = aten::cat(%more)
      -> (%joined)
    block1():
       = prim::SetAttr[name="sizes"](%self, %sizes)
      %again : Any = prim::CallMethod[name="forward"](%self, %is, %items, %maybe)
      -> (%again)
  return (%out))",
      R"(graph(%self : test.M):
  %a : Dict(str, float[]) = prim::Constant[value={"a\n\x41": [1e-05, inf, nan, 3.]}]()
  %b : shapes.Point(x : int, y : complex) = prim::Constant[value=(-3, 1.+2.j)]()
  %c : Long() = prim::Constant[value={2}]()
  %d : Device = prim::Constant[value="cpu"]()
  %e : Union(int, str, NoneType) = prim::Constant()
  %f : Function = prim::Constant[name="test.M.forward"]()
  %g : test.M = prim::CreateObject()
  %h : (Any, Any, Any) = prim::TupleConstruct(%a, %b, %c)
  %i : str = aten::str(%h)
  return (%i))",
      "graph(%e : Enum<a.Colour>, %q : \"a b\"):\n  %t : Float(2) = prim::Constant[value=<Tensor>]()\n  return (%t, "
      "%e)"};
}

Package package_with(const std::string& forward) {
  return testing::package_of_graphs({{"forward", forward}}, {{"weight", ones({2, 2})}, {"sizes", Shape{2, 2}}});
}

bool run_text(std::string_view input) {
  std::string printed;
  if (!attempt([&] { printed = ir::print(ir::parse(input)); })) return false;
  require(ir::print(ir::parse(printed)) == printed, "printing is not stable:\n" + printed);
  attempt([&] { exercise(unflatten(flatten(package_with(printed))), kOneThread); });
  return true;
}

bool run_package(std::string_view input) {
  const MemoryLimitScope memory(size_t{64} << 20U);
  if (!input.starts_with("PK")) return attempt([&] { exercise(unflatten(input), kOneThread); });
  const MemoryFile file(input);
  attempt([&] { verify_weights(file.path()); });
  return attempt([&] { exercise(read_package(file.path()), kOneThread); });
}

std::vector<std::string> package_seeds() {
  std::vector<std::string> seeds{contents_of(kFixture), flatten(read_package(kFixture))};
  for (const std::string& text : text_seeds()) attempt([&] { seeds.push_back(flatten(package_with(text))); });
  return seeds;
}

bool run_schema(std::string_view input) {
  std::string printed;
  if (attempt([&] { printed = Type::parse(input).str(); })) {
    require(Type::parse(printed).str() == printed, "printing is not stable: " + printed);
    return true;
  }
  if (!attempt([&] { printed = Schema::parse(input).str(); })) return false;
  require(Schema::parse(printed).str() == printed, "printing is not stable: " + printed);
  return true;
}

std::vector<std::string> schema_seeds() {
  std::vector<std::string> seeds{"Dict(str, Union(int, Float(*, 3, strides=[3, 1])[]?))",
                                 "a.P(x : int, y : (Any, str))"};
  const std::vector<const Operator*> operators = all_operators();
  for (size_t index = 0; index < operators.size(); index += 8) seeds.push_back(operators[index]->schema().str());
  return seeds;
}

bool run_npy(std::string_view input) {
  const MemoryFile file(input);
  return attempt([&] {
    const NamedArrays arrays =
        is_npz(file.path()) ? read_npz(file.path(), size_t{4} << 20U) : NamedArrays{{"", read_npy(file.path())}};
    // Reads every element.
    for (const auto& [name, tensor] : arrays) tensor.contiguous().clone();
  });
}

std::vector<std::string> npy_seeds() {
  const std::filesystem::path path = std::filesystem::temp_directory_path() / fmt::format("modelrun-seed-{}", getpid());
  write_npz({{"a", ones({2})}, {"b", zeros({}, DType::Bool)}}, path);
  std::vector<std::string> seeds{contents_of(path)};
  for (const DType dtype : {DType::Float32, DType::Bool, DType::BFloat16, DType::Complex64}) {
    write_npy(ones({2, 3}, dtype), path);
    seeds.push_back(contents_of(path));
  }
  std::filesystem::remove(path);
  const std::string header = "{'descr': '>u4', 'fortran_order': True, 'shape': (2L, 2L), }";
  seeds.push_back(std::string("\x93NUMPY\2\0", 8) + static_cast<char>(header.size()) + std::string(3, '\0') + header +
                  std::string(16, '\1'));
  return seeds;
}

bool run_program(std::string_view input) {
  const BuiltProgram built = build_program(input);
  if (built.calls == 0) return false;
  const Silence silence;
  return attempt([&] {
    const Module module = load(unflatten(flatten(built.package)), kOneThread);
    // The second call meets what the first has cached, and what it left in the state.
    for (int call = 0; call < 2; ++call) module.forward(built.arguments, {}, limits());
  });
}

}  // namespace

std::span<const Target> targets() {
  static constexpr Target kTargets[] = {
      {"package", run_package, package_seeds}, {"text", run_text, text_seeds},
      {"schema", run_schema, schema_seeds},    {"npy", run_npy, npy_seeds},
      {"pickle", run_pickle, pickle_seeds},    {"parser", run_parser, code_seeds},
      {"compiler", run_compiler, code_seeds},  {"program", run_program, seed_programs}};
  return kTargets;
}

}  // namespace modelrun::fuzz
