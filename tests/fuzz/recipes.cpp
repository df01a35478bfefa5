#include "tests/fuzz/recipes.h"

#include <modelrun/containers.h>

#include <algorithm>
#include <cstring>
#include <limits>
#include <map>

#include "core/base/check.h"
#include "core/tensor/layout.h"

namespace modelrun::fuzz {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr int64_t kLong = 4099;
constexpr int64_t kHuge = int64_t{1} << 40U;

// clang-format off
constexpr int64_t kInts[] = {
    0, 1, 2, -1, 3, 4, -2, 5, 6, 7, 8, -3, 9, 11, 15, 16, 33, 63, 64, 65, -65, 1000, 65537, INT32_MAX, INT32_MIN,
    int64_t{1} << 31U, int64_t{1} << 32U, (int64_t{1} << 32U) + 1, kHuge, -kHuge, int64_t{1} << 61U, int64_t{1} << 62U,
    INT64_MAX / 2, INT64_MAX / 3 + 1, INT64_MAX - 1, INT64_MAX, INT64_MIN + 1, INT64_MIN};
constexpr double kFloats[] = {
    0.5, 1, 0, 2, -1, 1e-5, 3.7, -0.0, 1e-320, 1e-30, 1e9, 3e9, -3e9, 0x1p63, -0x1p63, 1e30, 1e308, kInfinity,
    -kInfinity, kNan};
constexpr DType kDtypes[] = {
    DType::Float32, DType::Int64, DType::Bool, DType::Float64, DType::Complex64, DType::Int32, DType::UInt8,
    DType::Int8, DType::Float16, DType::BFloat16, DType::Int16, DType::Complex128};
constexpr std::string_view kStrings[] = {
    "none", "sum", "constant", "ij", "linear", "1", "a", "ij,jk->ik", "cpu", "mean", "floor", "trunc", "tanh", "same",
    "valid", "reflect", "replicate", "circular", "amax", "amin", "prod", "add", "multiply", "xy", "ortho", "forward",
    "backward", "left", "right", "fro", "nuc", "L", "U", "reduced", "complete", "r", "nearest", "lower", "higher",
    "midpoint", "...a,...ab->b...", "ii", "aab,bca->", "i,i,i", "", " a\tb\n", "größe 模型", "\xf0\x9f", "\x80\xff",
    "%d %5s %.3f %c", "%999999d", "{} {}", "-9223372036854775808", "1e999", "int[]", "cuda:1"};
// clang-format on

template <class T, size_t N>
const T& pick(const T (&choices)[N], uint8_t byte) {
  return choices[byte % N];
}

bool mentions(std::string_view name, std::initializer_list<std::string_view> words) {
  return std::ranges::any_of(words, [&](std::string_view word) { return name.find(word) != std::string_view::npos; });
}

uint32_t hash_of(const Operator& op) {
  uint32_t hash = 2166136261U;
  for (const char character : op.schema().full_name()) hash = (hash ^ static_cast<uint8_t>(character)) * 16777619U;
  return hash;
}

const Operator& operator_near(uint32_t hash) {
  static const auto by_hash = [] {
    std::map<uint32_t, const Operator*> operators;
    for (const Operator* op : all_operators()) {
      if (op->is_built_in()) operators.emplace(hash_of(*op), op);
    }
    return operators;
  }();
  const auto found = by_hash.lower_bound(hash);
  return *(found != by_hash.end() ? found : by_hash.begin())->second;
}

template <class T>
T take(std::string_view& bytes) {
  T record{};
  bytes.remove_prefix(bytes.copy(reinterpret_cast<char*>(&record), sizeof(T)));
  return record;
}

size_t argument_count(const Operator& op, const CallRecipe::Header& header) {
  return op.schema().arguments.size() + (op.schema().variadic_arguments ? (header.extra_arguments + 2) % 6 : 0);
}

class LastArgument final : public Callable {
 public:
  Value call(std::span<const Value> arguments) const override { return arguments.empty() ? Value() : arguments.back(); }
};

/// Makes the value of one argument.
class Maker {
 public:
  Maker(const CallRecipe& call, size_t index)
      : operator_name_(call.op->schema().name),
        header_(call.header),
        declared_(call.declared(index)),
        recipe_(call.arguments[index]) {}

  /// `item` tells the items of a container apart.
  Value make(const Type& type, size_t item = 0) const {
    const uint8_t byte = recipe_.sizes[item % recipe_.sizes.size()];
    switch (type.kind()) {
      case TypeKind::Bool:
        return byte % 2 == 1;
      case TypeKind::Int:
        return byte == 0 ? plain_int(item) : pick(kInts, byte - 1);
      case TypeKind::Float:
        return pick(kFloats, byte);
      case TypeKind::Complex:
        return std::complex(pick(kFloats, byte), pick(kFloats, recipe_.contents));
      case TypeKind::Number:
        return make(pick({TypeKind::Int, TypeKind::Float, TypeKind::Bool, TypeKind::Complex}, recipe_.dtype), item);
      case TypeKind::String:
        return pick(kStrings, byte);
      case TypeKind::Device:
        return Device();
      case TypeKind::Function:
        return Ref<Callable>(make_ref<LastArgument>());
      case TypeKind::Tensor:
        return make_tensor(item);
      case TypeKind::Optional:
        return item > 0 && (recipe_.placement >> (item % 4 + 4) & 1U) != 0 ? Value() : make(type.elements()[0], item);
      case TypeKind::Union:
        return make(type.elements()[recipe_.layout % type.elements().size()], item);
      case TypeKind::List:
      case TypeKind::Tuple:
      case TypeKind::Dict:
        return make_container(type);
      case TypeKind::Any:
      case TypeKind::Variable:
        return make(any_type(recipe_.rank), item);
      default:
        return {};
    }
  }

  static const Type& any_type(uint8_t byte) {
    static const Type types[] = {
        Type::parse("int"),       Type::parse("Tensor"),   Type::parse("(int, Tensor)"), Type::parse("float"),
        Type::parse("Tensor[]"),  Type::parse("str"),      Type::parse("int[]"),         Type::parse("Dict(str, int)"),
        Type::parse("float[][]"), Type::parse("NoneType"), Type::parse("bool")};
    return pick(types, byte);
  }

 private:
  int64_t usual_size() const { return pick<int64_t>({2, 4, 1, 3, 8, 16, 5, 17}, header_.size); }
  int axes() const { return mentions(operator_name_, {"1d"}) ? 1 : mentions(operator_name_, {"3d"}) ? 3 : 2; }
  size_t usual_rank() const { return (header_.rank + 2) % 6; }

  int64_t plain_int(size_t item) const {
    const bool is_list = declared_.spelling.find('[') != std::string::npos;
    if (is_list && mentions(declared_.name, {"dim", "source", "destination"})) return static_cast<int64_t>(item);
    if (declared_.spelling.starts_with("ScalarType")) return static_cast<int64_t>(DType::Float32);
    if (mentions(declared_.name, {"shape", "size", "embed", "n_fft"})) return usual_size();
    const bool is_zero = mentions(declared_.spelling, {"Layout", "MemoryFormat"}) ||
                         mentions(declared_.name, {"dim", "pad", "index", "idx", "start", "low", "offset", "mode"});
    return is_zero && declared_.name != "dim1" ? 0 : 1;
  }

  Value make_container(const Type& type) const {
    const size_t usual_length = declared_.list_size.value_or(axes());
    const size_t length =
        recipe_.length == 0 ? usual_length : pick<size_t>({1, 2, 3, 4, 0, 5, 6, 8, 65}, recipe_.length - 1);
    ValueList items;
    if (type.kind() == TypeKind::Tuple) {
      for (const Type& element : type.elements()) items.push_back(make(element, items.size()));
      return Value::tuple(std::move(items));
    }
    if (type.kind() == TypeKind::List) {
      while (items.size() < length) items.push_back(make(type.elements()[0], items.size()));
      return Value::list(std::move(items));
    }
    Value dict = Value::dict();
    for (size_t item = 0; item < length; ++item)
      dict.to_dict().set(make(type.elements()[0], item), make(type.elements()[1], item));
    return dict;
  }

  DType tensor_dtype() const {
    if (recipe_.dtype != 0) return pick(kDtypes, recipe_.dtype - 1);
    if (mentions(declared_.name, {"ind", "offsets", "lengths", "batch_sizes", "repeats"})) return DType::Int64;
    if (mentions(declared_.name, {"pivots"})) return DType::Int32;
    return mentions(declared_.name, {"mask", "cond"}) ? DType::Bool : pick(kDtypes, header_.dtype);
  }

  size_t plain_rank(size_t item) const {
    const std::string& name = declared_.name;
    // A recurrent layer's parameters are two matrices and then two vectors.
    if (name == "params") return item % 4 < 2 ? 2 : 1;
    if (name == "hx") return mentions(operator_name_, {"cell"}) ? 2 : 3;
    if (mentions(name, {"w_ih", "w_hh", "qkv_weight", "proj_weight", "ffn_weight"})) return 2;
    if (mentions(name, {"bias", "running", "offsets", "lengths", "batch_sizes", "b_ih", "b_hh", "vec", "norm_w",
                        "pivots", "bins"}))
      return 1;
    if (name == "indices" && mentions(operator_name_, {"embedding"})) return 1;
    if (name == "index" && mentions(operator_name_, {"index_"})) return 1;
    return name == "random_samples" ? 3 : usual_rank();
  }

  /// Some weights hold several layers' rows.
  int64_t stacked_layers() const {
    if (mentions(declared_.name, {"qkv"})) return 3;
    if (!mentions(declared_.name, {"_ih", "_hh", "params"})) return 1;
    return mentions(operator_name_, {"lstm"}) ? 4 : mentions(operator_name_, {"gru"}) ? 3 : 1;
  }

  Shape tensor_sizes(size_t item) const {
    constexpr int64_t kMaxElements = 10'000;
    const size_t rank =
        recipe_.rank == 0 ? plain_rank(item) : pick<size_t>({1, 2, 3, 4, 0, 5, 6, 64}, recipe_.rank - 1);
    const int64_t n = usual_size();
    Shape sizes = Shape::filled(rank, 1);
    for (size_t dim = 0; dim < std::min(rank, recipe_.sizes.size()); ++dim) {
      const uint8_t byte = recipe_.sizes[dim] + (item == 1 ? recipe_.length / 64 : 0);
      sizes[dim] = pick<int64_t>({n, 1, 2, 3, 4 * n, 3 * n, 2 * n, 4, 5, 0, 7, 9, 16, 33, 65, 0}, byte);
    }
    if (rank > 0) sizes[0] *= stacked_layers();
    if (rank == 3 && declared_.name == "hx" && recipe_.sizes[0] == 0) sizes[0] = 1;
    MODELRUN_CHECK(sizes.product() <= kMaxElements, "too slow to fuzz");
    return sizes;
  }

  template <class T>
  T element(int64_t index) const {
    const uint8_t kind = (recipe_.contents + (counts_from_one_ ? 1 : 0)) % 8;
    const auto varying = static_cast<uint8_t>(recipe_.contents / 8 + (kind == 7 ? index : 0));
    const int64_t mild[] = {index % 2, 1, 0, index, 2 - index / 2, index * 7 % 5 - 2};
    const bool is_hostile = kind == 7 || (kind == 6 && index % 3 == 0);
    if constexpr (std::is_integral_v<T>) {
      return static_cast<T>(is_hostile ? pick(kInts, varying + 6) : mild[kind % 6]);
    } else {
      const double ramp = 1.0 / static_cast<double>(index % 7 + 2);
      return Scalar(is_hostile  ? pick(kFloats, varying)
                    : kind == 0 ? ramp
                                : static_cast<double>(mild[kind % 6]))
          .to<T>();
    }
  }

  Tensor filled(const Shape& sizes, const Shape& strides, int64_t offset = 0) const {
    const int64_t count = storage_extent(sizes, strides) + offset;
    const Tensor flat = empty({count}, tensor_dtype());
    dispatch_all(flat.dtype(), [&]<class T>() {
      constexpr int64_t kPeriod = 210;
      T* out = flat.data<T>();
      for (int64_t index = 0; index < std::min(count, kPeriod); ++index) out[index] = element<T>(index);
      for (int64_t done = kPeriod; done < count; done *= 2) std::copy_n(out, std::min(done, count - done), out + done);
    });
    return flat.as_strided(sizes, strides, offset);
  }

  Tensor make_tensor(size_t item) const {
    enum Layout : uint8_t {
      kContiguous,
      kChannelsLast,
      kReversed,
      kStepped,
      kExpanded,
      kOverlapping,
      kLongExpanded,
      kLongEmpty
    };
    Shape sizes = tensor_sizes(item);
    Shape strides = contiguous_strides(sizes);
    if (sizes.empty()) return filled(sizes, strides, recipe_.layout % 2);
    const size_t dim = recipe_.layout / 8 % sizes.size();
    switch (recipe_.layout % 8) {
      case kChannelsLast:
        return filled(sizes, channels_last_strides(sizes));
      case kReversed:
        for (int64_t index = 0, step = 1; index < std::ssize(sizes); step *= sizes[index++]) strides[index] = step;
        break;
      case kStepped:
        for (int64_t& stride : strides) stride *= 2;
        return filled(sizes, strides, 1);
      case kExpanded:
        strides[dim] = 0;
        break;
      case kOverlapping:
        // A dimension of one element may have any stride.
        for (size_t index = 0; index < sizes.size(); ++index) strides[index] = sizes[index] == 1 ? INT64_MAX / 2 : 1;
        break;
      case kLongEmpty:
        sizes[(dim + 1) % sizes.size()] = 0;
        [[fallthrough]];
      case kLongExpanded:
        sizes[dim] = kLong;
        strides[dim] = 0;
        break;
      default:
        break;
    }
    return filled(sizes, strides);
  }

  const std::string& operator_name_;
  const CallRecipe::Header& header_;
  const Argument& declared_;
  const ArgumentRecipe& recipe_;
  const bool counts_from_one_ = mentions(declared_.name, {"lengths", "batch_sizes", "pivots"});
};

}  // namespace

CallRecipe CallRecipe::of(const Operator& op) {
  const Header header{.operator_hash = hash_of(op)};
  return {&op, header, std::vector<ArgumentRecipe>(argument_count(op, header))};
}

CallRecipe CallRecipe::read(std::string_view& bytes) {
  CallRecipe call{.header = take<Header>(bytes)};
  call.op = &operator_near(call.header.operator_hash);
  while (call.arguments.size() < argument_count(*call.op, call.header))
    call.arguments.push_back(take<ArgumentRecipe>(bytes));
  return call;
}

std::string CallRecipe::bytes() const {
  return std::string(reinterpret_cast<const char*>(&header), sizeof(header))
      .append(reinterpret_cast<const char*>(arguments.data()), arguments.size() * sizeof(ArgumentRecipe));
}

const Argument& CallRecipe::declared(size_t index) const {
  static const Argument extra;
  return index < op->schema().arguments.size() ? op->schema().arguments[index] : extra;
}

Value CallRecipe::make_argument(size_t index) const {
  const Argument& argument = declared(index);
  const ArgumentRecipe& recipe = arguments[index];
  const Maker maker(*this, index);
  switch (recipe.source % ArgumentRecipe::kSourceCount) {
    case ArgumentRecipe::kPlain:
      // Touching any field asks for a value of its own.
      if (argument.default_value &&
          std::bit_cast<std::array<char, sizeof(recipe)>>(recipe) == std::array<char, sizeof(recipe)>{})
        return argument.default_value->is_list() ? Value::list(argument.default_value->to_list().items)
                                                 : *argument.default_value;
      break;
    case ArgumentRecipe::kNone:
      return {};
    case ArgumentRecipe::kWrongType:
      return maker.make(Maker::any_type(recipe.source / ArgumentRecipe::kSourceCount));
    default:
      break;
  }
  return maker.make(argument.type);
}

std::vector<NodeAttribute> CallRecipe::make_attributes() const {
  if (!op->reads_site()) return {};
  const int64_t first = pick(kInts, header.attributes[0]);
  const int64_t second = pick(kInts, header.attributes[1] + 2);
  return {{"beg", first},
          {"dim", first},
          {"end", second},
          {"chunks", second},
          {"types", {}, {Maker::any_type(header.attributes[0])}}};
}

}  // namespace modelrun::fuzz
