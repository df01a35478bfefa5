#include "tests/fuzz/torchscript_targets.h"

#include <fmt/format.h>

#include <cstring>

#include "core/tensor/allocator.h"
#include "loader/torchscript/parser/syntax_tree.h"
#include "loader/torchscript/reader.h"
#include "tests/fuzz/harness.h"

namespace modelrun::fuzz {
namespace {

using namespace std::string_literals;
using Entries = std::map<std::string, std::string>;

constexpr const char* kCode = "code/__torch__.py";
constexpr const char* kPickles[] = {"data.pkl", "constants.pkl", "code/__torch__.py.debug_pkl"};

/// With no zip around the entries, there is no checksum to defeat.
class LooseArchive final : public torchscript::Archive {
 public:
  explicit LooseArchive(Entries entries) : entries_(std::move(entries)) {}

  uint64_t size() const override { return 4096; }
  std::vector<std::string> names() const override {
    std::vector<std::string> names;
    names.reserve(entries_.size());
    for (const auto& [name, contents] : entries_) names.push_back(name);
    return names;
  }
  std::optional<uint64_t> size_of(const std::string& name) const override {
    return entries_.contains(name) ? std::optional(entries_.at(name).size()) : std::nullopt;
  }
  std::string read(const std::string& name) override { return entries_.at(name); }
  Ref<Storage> storage(const std::string& name) override {
    const std::string& contents = entries_.at(name);
    const Tensor bytes = empty({std::ssize(contents)}, DType::UInt8);
    if (!contents.empty()) std::memcpy(bytes.storage()->data(), contents.data(), contents.size());
    return bytes.storage();
  }

 private:
  Entries entries_;
};

std::string text(std::string_view value) {
  return "X"s + static_cast<char>(value.size()) + "\0\0\0"s + std::string(value);
}

std::string tensor(const std::string& sizes, const std::string& strides) {
  return "ctorch._utils\n_rebuild_tensor_v2\n((" + text("storage") + "ctorch\nFloatStorage\n" + text("0") +
         text("cpu") + "K\x04tQK\0("s + sizes + "t(" + strides + "t\x89" + "ccollections\nOrderedDict\n)RtR";
}

std::string object(const std::string& name, const std::string& state) {
  return "c__torch__\n" + name + "\n)\x81" + state + "b";
}

std::string module_pickle(const std::string& more = "") {
  const std::string sizes = "ctorch.jit._pickle\nbuild_intlist\n(](K\2K\2etR";
  return "\x80\2" +
         object("M", "}(" + text("weight") + tensor("K\2K\2", "K\2K\1") + "q\1" + text("sizes") + sizes +
                         text("training") + "\x89" + more + "u") +
         ".";
}

constexpr std::string_view kClassHead = R"(class M(Module):
  __parameters__ = ["weight", ]
  __buffers__ = []
  weight : Tensor
  sizes : List[int]
  training : bool
)";

constexpr std::string_view kOtherClasses = R"(class Colour(Enum):
  RED = 1
  GREEN = 5
class Point(NamedTuple):
  x : int
  y : Optional[Tensor]
class Shape(Interface):
  def area(self: __torch__.Shape, scale: float) -> float:
    pass
class Box:
  side : float
  def __init__(self: __torch__.Box, side: float) -> NoneType:
    self.side = side
    return None
  def area(self: __torch__.Box, scale: float) -> float:
    return torch.mul(self.side, scale)
  def __lt__(self: __torch__.Box, other: __torch__.Box) -> bool:
    return torch.lt(self.side, other.side)
  def __enter__(self: __torch__.Box) -> int:
    return 1
  def __exit__(self: __torch__.Box, a: Any, b: Any, c: Any) -> NoneType:
    return None
  def __setstate__(self: __torch__.Box, state: Tuple[float, Tensor]) -> NoneType:
    self.side = torch.add((state)[0], float(torch.sum((state)[1])))
    return None
)";

/// The class of the module, with an attribute of each kind that a pickle can hold.
std::string code_for_pickles() {
  return fmt::format(R"({}  box : Optional[__torch__.Box]
  colour : Optional[__torch__.Colour]
  point : Optional[__torch__.Point]
  table : Optional[Dict[str, List[Tuple[complex, Device]]]]
  anything : Any
  def forward(self: __torch__.M, x: Tensor) -> Any:
    return (torch.view(torch.mul(self.weight, CONSTANTS.c0), self.sizes), CONSTANTS.c1, self.box, self.colour,
      self.point, self.table, self.anything)
{})",
                     kClassHead, kOtherClasses);
}

Entries sample_archive(std::string code) {
  const std::string source = "(" + text("a\nb\n") + text("model.py") + "K\3t";
  return {{"version", "3\n"},
          {kCode, std::move(code)},
          {kPickles[0], module_pickle()},
          {kPickles[1], "\x80\2(" + tensor("", "") + tensor("K\2", "K\1") + "t."},
          {kPickles[2], "\x80\2((K\0("s + source + "K\2K\3tK\0tt."s},
          {"data/0", std::string(16, '\x3f')},
          {"constants/0", std::string(16, '\x40')},
          {"extra/notes", "text"}};
}

bool run_archive(Entries entries) {
  const MemoryLimitScope memory(size_t{64} << 20U);
  const Silence silence;
  LooseArchive archive(std::move(entries));
  return attempt([&] { exercise(torchscript::read_package(archive), {.threads = 1}); });
}

}  // namespace

bool run_pickle(std::string_view input) {
  if (input.empty()) return false;
  Entries entries = sample_archive(code_for_pickles());
  entries[kPickles[static_cast<unsigned char>(input[0]) % std::size(kPickles)]] = input.substr(1);
  return run_archive(std::move(entries));
}

std::vector<std::string> pickle_seeds() {
  const std::string real = "G\x3f\xe0\0\0\0\0\0\0"s;
  const std::string pair = "cbuiltins\ncomplex\n" + real + real + "\x86Rctorch\ndevice\n" + text("cpu") + "\x85R\x86";
  const std::string table = "ctorch.jit._pickle\nrestore_type_tag\n(}(" + text("a") + "](" + pair + "eu" +
                            text("Dict[str, List[Tuple[complex, Device]]]") + "tR";
  const std::string strings = "(" + text("a.py(3): f\n") + text("b\n") + "t";
  Entries entries = sample_archive("");
  return {"\0"s + module_pickle(text("box") + object("Box", real + "h\1\x86") + text("colour") +
                                "c__torch__\nColour\nK\5R" + text("point") + "M\1\2h\1\x86"),
          "\0"s + module_pickle(text("table") + table + text("anything") + "(N\x88J\1\2\3\4\x8a\2\1\xffl"),
          "\1" + entries[kPickles[1]], "\2" + entries[kPickles[2]],
          "\2\x80\2(" + text("FORMAT_WITH_STRING_TABLE") + strings + "((K\0((](K\0K\1eK\1K\0tK\1K\2tK\0ttt."s};
}

bool run_parser(std::string_view input) {
  return attempt([&] { torchscript::parse_source(input); });
}

bool run_compiler(std::string_view input) { return run_archive(sample_archive(std::string(input))); }

std::vector<std::string> code_seeds() {
  constexpr std::string_view kBodies[] = {
      R"(  def forward(self: __torch__.M, x: Tensor, n: int=3, *, b: Optional[Tensor]=None) -> Tuple[Tensor, int]:
    total = 0
    for i in range(n):
      if torch.__isnot__(b, None):
        x0 = torch.add(x, unchecked_cast(Tensor, b), alpha=2)
      else:
        ops.prim.RaiseException("no", "builtins.ValueError")
        x0 = uninitialized(Tensor)
      x, total = x0, torch.add(total, i)
    return (torch.dropout(torch.div(x, CONSTANTS.c0), 0.5, self.training), total)
)",
      R"(  def forward(self: __torch__.M, n: int, v: Union[int, str, NoneType]) -> float:
    while n > 0 and not v is None:
      n = n - 1 if isinstance(v, (int, float)) else len(v) // 2
      if n % 2 == 0:
        continue
      elif n ** 2 > 9 or -n << 1 <= ~n:
        break
      return 1.5e-3
    return -inf
)",
      R"(  scale : Final[Tuple[int, float]] = (1, 2.)
  __annotations__["0"] = Optional[str]
  __forward_pre_hooks__ = ["before", ]
  def before(self: __torch__.M, input: Tuple[Tensor]) -> Tensor:
    return torch.full([2, 2], 1, dtype=None, device=torch.device("cpu"))
  def forward(self: __torch__.M, x: Tensor=CONSTANTS.c1) -> Dict[str, List[int]]:
    _0 = __torch__.helper
    a, b, = torch.size(_0(x, ))
    getattr(self, "0") = "\x41\n\0)+"
    def work():
      return torch.append(self.sizes, a)
    rows = annotate(List[List[float]], x.tolist())
    table = {"a": torch.wait(fork(work)), getattr(self, "0"): annotate(List[int], [])}
    table["b"] = [b, int(rows[0][0])]
    return table
def helper(x: Tensor, z: complex=1.+2.j) -> Tensor:
  if torch.eq(torch.dim(x), 5):
    _1, _2 = ops.custom.absent(x, torch.linspace(0, 1))
    x = torch.cat([_1, x])
  return torch.neg(x, out=x)
)",
      R"(  def forward(self: __torch__.M, c: __torch__.Colour=__torch__.Colour.RED) -> __torch__.Point:
    box = __torch__.Box.__new__(__torch__.Box)
    _0 = (box).__init__(2., )
    shapes = annotate(List[__torch__.Shape], [box, __torch__.Box(1.)])
    with box as n:
      torch.sort([box, box])
      print((shapes[n]).area(2., ), c.name)
    return __torch__.Point(c.value, self.weight)
)"};
  std::vector<std::string> seeds;
  for (const std::string_view body : kBodies)
    seeds.push_back(fmt::format("{}{}{}", kClassHead, body, body == kBodies[3] ? kOtherClasses : ""));
  return seeds;
}

}  // namespace modelrun::fuzz
