// Between tensors and Python's values: casts, torch.tensor(), tolist() and a tensor's properties.

#include "core/base/check.h"
#include "core/dispatch/builtin.h"
#include "core/dispatch/context.h"
#include "ops/prims/python_semantics.h"
#include "ops/prims/registration.h"
#include "ops/support/tensor_options.h"

namespace modelrun::prims {
namespace {

Scalar number_in(const Value& value) { return value.is_tensor() ? value.to_tensor().item() : value.to_scalar(); }

Scalar real_number_in(const Value& value, std::string_view wanted) {
  const Scalar number = number_in(value);
  MODELRUN_CHECK(number.to_complex().imag() == 0, "TypeError: a complex number cannot be converted to {}", wanted);
  return number;
}

int64_t as_int(const Value& value) {
  const Scalar number = real_number_in(value, "int");
  return number.is_int() || number.is_bool() ? number.to_int() : truncate_to_int(number.to_double());
}

double as_float(const Value& value) { return real_number_in(value, "float").to_double(); }

std::complex<double> as_complex(const Value& value) { return number_in(value).to_complex(); }

Tensor implicit_scalar(const Tensor& tensor) {
  MODELRUN_CHECK(tensor.dim() == 0, "Cannot input a tensor of dimension other than 0 as a scalar argument");
  return tensor;
}

int64_t implicit_int(const Tensor& tensor) {
  MODELRUN_CHECK(is_integral(tensor.dtype()), "Cannot input a tensor of type {} as an integral argument",
                 tensor.dtype());
  return as_int(implicit_scalar(tensor));
}

/// The numbers in a nested list, which must be rectangular.
class NestedNumbers {
 public:
  /// `declared` is the program's type for `data`, which alone tells what an empty list would hold.
  NestedNumbers(const Value& data, const Type& declared) {
    for (const Value* item = &data; item->is_list() || item->is_tuple(); item = item->items().data()) {
      MODELRUN_CHECK(sizes_.size() < kMaxRank, "the list is nested over {} deep", kMaxRank);
      sizes_.push_back(std::ssize(item->items()));
      if (sizes_.back() == 0) break;
    }
    const Type* element = &declared;
    while (element->kind() == TypeKind::List) element = element->elements().data();
    if (element->kind() != TypeKind::Any && !element->is_subtype_of(TypeKind::Number)) refuse(*element);
    declared_kind_ = element->kind();
    MODELRUN_CHECK(sizes_.product() <= kMaxSequenceLength, "MemoryError: the list holds too many numbers");
    collect(data, 0);
  }

  Tensor to_tensor(std::optional<DType> wanted) const {
    const DType dtype = wanted ? *wanted : natural_dtype();
    Tensor result = empty(sizes_, dtype);
    dispatch_all(dtype, [&]<class T>() {
      T* out = result.data<T>();
      for (const Value& number : numbers_) {
        const Scalar scalar = number.to_scalar();
        if (!is_floating(dtype) || scalar.is_complex()) scalar.check_fits(dtype);
        *out++ = scalar.to<T>();
      }
    });
    return result;
  }

 private:
  [[noreturn]] static void refuse(const Type& element) {
    constexpr std::string_view kHint =
        "\nEmpty lists default to List[Tensor]. Add a variable annotation to the assignment to create an empty list "
        "of another type, as in `values: List[float] = []`";
    fail("Input must be of ints, floats, or bools, got {}{}", element.python_str(),
         element.kind() == TypeKind::Tensor ? kHint : "");
  }

  void collect(const Value& item, size_t dim) {
    const bool is_sequence = item.is_list() || item.is_tuple();
    if (!is_sequence && !item.is_scalar()) refuse(Type::of(item));
    MODELRUN_CHECK(is_sequence == (dim < sizes_.size()), "Expected {} at dim {} (got {})",
                   is_sequence ? "a number" : "a sequence", dim, Type::of(item).python_str());
    if (!is_sequence) return numbers_.push_back(item);
    MODELRUN_CHECK(std::ssize(item.items()) == sizes_[dim], "Expected sequence of length {} at dim {} (got {})",
                   sizes_[dim], dim, item.items().size());
    if (dim + 1 < sizes_.size()) check_interrupt();
    for (const Value& inner : item.items()) collect(inner, dim + 1);
  }

  DType natural_dtype() const {
    const auto holds = [&](TypeKind kind) {
      const Type type(kind);
      return declared_kind_ == kind || std::ranges::any_of(numbers_, [&](const Value& x) { return type.accepts(x); });
    };
    const DType floating = current_context().default_dtype();
    if (holds(TypeKind::Complex)) return floating == DType::Float64 ? DType::Complex128 : DType::Complex64;
    const bool has_ints = holds(TypeKind::Int);
    if (holds(TypeKind::Float) || (!has_ints && !holds(TypeKind::Bool))) return floating;
    if (numbers_.empty()) {
      warn(fmt::format(
          "Creating a tensor from an empty {0} list will create a tensor of default floating point type (currently "
          "Float) in python but a tensor of type {0} in torchscript. Pass in a dtype argument to ensure consistent "
          "behavior",
          has_ints ? "int" : "bool"));
    }
    return has_ints ? DType::Int64 : DType::Bool;
  }

  Shape sizes_;
  ValueList numbers_;
  TypeKind declared_kind_;
};

/// Serves tensor(data, dtype, device, requires_grad), and as_tensor(), which lacks the last argument.
void make_tensor(Call call) {
  const Site* site = call.site();
  const NestedNumbers numbers(call[0],
                              site != nullptr && !site->argument_types.empty() ? site->argument_types[0] : Type());
  const std::optional<DType> dtype =
      call[1].is_none() ? std::nullopt : std::optional(widen_literal(call[1].to_dtype()));
  Tensor result = numbers.to_tensor(dtype).to(call[2].is_none() ? current_context().device : call[2].to_device());
  if (call.argument_count() > 3 && call[3].to_bool()) result.set_requires_grad();
  call.result() = std::move(result);
}

Tensor as_tensor(const Tensor& data, std::optional<DType> dtype, std::optional<Device> device) {
  return op<"aten::to.prim_Device">(data, device, dtype);
}

Value nested_list(const Tensor& tensor) {
  if (tensor.dim() == 0) return tensor.item();
  ValueList items;
  items.reserve(std::min(tensor.size(0), kMaxSequenceLength));
  for (int64_t i = 0; i < tensor.size(0); ++i) items.push_back(nested_list(tensor.select(0, i)));
  check_interrupt();
  return Value::list(std::move(items));
}

/// The program annotates the result, and passes on how deep its list is and what it holds.
Value to_list(const Tensor& tensor, int64_t dim, int64_t element) {
  constexpr std::string_view kElementNames[] = {"int", "float", "bool", "complex"};
  MODELRUN_CHECK(dim == tensor.dim(),
                 "Output annotation list dimension and runtime tensor dimension must match for tolist()");
  const DType dtype = tensor.dtype();
  const int64_t actual = is_integral(dtype) ? 0 : is_floating(dtype) ? 1 : dtype == DType::Bool ? 2 : 3;
  MODELRUN_CHECK(element == actual,
                 "Output annotation element type and runtime tensor element type must match for tolist(): it holds {}",
                 kElementNames[actual]);
  return nested_list(tensor.to(Device()));
}

int64_t length(const Tensor& tensor) {
  MODELRUN_CHECK(tensor.dim() > 0, "TypeError: len() of a 0-d tensor");
  return tensor.size(0);
}

void register_casts() {
  for (const std::string_view type : {"Tensor", "float", "bool", "Scalar"}) {
    register_op(fmt::format("aten::Int.{0}({0} a) -> int", type), &as_int, kPlain);
  }
  for (const std::string_view type : {"Tensor", "int", "bool", "Scalar"}) {
    register_op(fmt::format("aten::Float.{0}({0} a) -> float", type), &as_float, kPlain);
  }
  for (const std::string_view type : {"Tensor", "int", "float"}) {
    register_op(fmt::format("aten::Bool.{0}({0} a) -> bool", type), &is_true, kPlain);
  }
  register_op("aten::Complex.Scalar(Scalar a) -> complex", &as_complex);
  register_op(
      "aten::Complex.parts(t1 real, t2 imag) -> complex",
      [](const Value& real, const Value& imaginary) { return std::complex(as_float(real), as_float(imaginary)); },
      kPlain);

  register_op("aten::item(Tensor self) -> Scalar", [](const Tensor& self) { return self.item(); }, kPlain);
  register_op("aten::IntImplicit(Tensor a) -> int", &implicit_int, kPlain);
  register_op(
      "aten::FloatImplicit(Tensor a) -> float", [](const Tensor& a) { return as_float(implicit_scalar(a)); }, kPlain);
  register_op(
      "aten::ComplexImplicit(Tensor a) -> complex", [](const Tensor& a) { return as_complex(implicit_scalar(a)); },
      kPlain);
  register_op(
      "aten::ScalarImplicit(Tensor a) -> Scalar", [](const Tensor& a) { return implicit_scalar(a).item(); }, kPlain);
  // Traced code does its size arithmetic on these, so they stay on the CPU whatever the module's device.
  const auto number_to_tensor = [](const Scalar& number) { return full({}, number, number.dtype()); };
  register_op("prim::NumToTensor.Scalar(Scalar a) -> Tensor", number_to_tensor);
  register_op("prim::NumToTensor.bool(bool a) -> Tensor", number_to_tensor);
  register_op("prim::tolist(Tensor self, int dim, int element_type) -> Any", &to_list, kPlain);
}

void register_constructors() {
  constexpr OperatorOptions kReadsSite{.reads_site = true, .any_device = true};
  constexpr std::string_view kOptions = "*, ScalarType? dtype=None, Device? device=None";
  for (const std::string_view type : {"bool", "int", "float", "complex"}) {
    register_op(fmt::format("aten::tensor.{0}({0} t, {1}, bool requires_grad=False) -> Tensor", type, kOptions),
                &make_tensor, kReadsSite);
    register_op(fmt::format("aten::as_tensor.{0}({0} t, {1}) -> Tensor", type, kOptions), &make_tensor, kReadsSite);
  }
  register_op(fmt::format("aten::tensor(t[] data, {}, bool requires_grad=False) -> Tensor", kOptions), &make_tensor,
              kReadsSite);
  register_op(fmt::format("aten::as_tensor.list(t[] data, {}) -> Tensor", kOptions), &make_tensor, kReadsSite);
  register_op(fmt::format("aten::as_tensor(Tensor(a) data, {}) -> Tensor(b|a)", kOptions), &as_tensor, kPlain);
  register_op(
      fmt::format("aten::tensor.Tensor(Tensor data, {}, bool requires_grad=False) -> Tensor", kOptions),
      [](const Tensor& data, std::optional<DType> dtype, std::optional<Device> device, bool requires_grad) {
        return Tensor(as_tensor(data.detach(), dtype, device).clone().set_requires_grad(requires_grad));
      },
      kPlain);
}

void register_property(std::string_view name, std::string_view type, Value (*read)(const Tensor&)) {
  register_op(fmt::format("prim::{}(Tensor a) -> {}", name, type), read, kPlain);
}

void register_properties() {
  register_property("dtype", "int", [](const Tensor& a) { return Value(a.dtype()); });
  register_property("device", "Device", [](const Tensor& a) { return Value(a.device()); });
  register_property("shape", "int[]", [](const Tensor& a) { return Value(a.sizes()); });
  register_property("layout", "Layout", [](const Tensor&) { return Value(0); });
  register_property("name", "str?", [](const Tensor&) { return Value(); });
  register_property("itemsize", "int", [](const Tensor& a) { return Value(a.element_size()); });
  register_property("nbytes", "int", [](const Tensor& a) { return Value(a.nbytes()); });
  register_property("is_cpu", "bool", [](const Tensor& a) { return Value(a.device().is_cpu()); });
  register_property("is_cuda", "bool", [](const Tensor& a) { return Value(a.device().is_cuda()); });
  for (const std::string_view kind : {"sparse", "sparse_csr", "mkldnn", "nested", "quantized", "meta", "mps", "xpu",
                                      "xla", "vulkan", "ipu", "mtia", "maia"}) {
    register_property(fmt::format("is_{}", kind), "bool", [](const Tensor&) { return Value(false); });
  }
  register_op("prim::requires_grad(Tensor a) -> bool", [](const Tensor& a) { return a.requires_grad(); }, kObservable);
  register_op("prim::grad(Tensor a) -> Tensor(*)", [](const Tensor& a) { return a.grad(); }, kOpaque);
  register_op("prim::data(Tensor(a) a) -> Tensor(a)", [](const Tensor& a) { return a.detach(); }, kPlain);
  register_op("aten::data(Tensor self) -> Tensor", [](const Tensor& self) { return self.detach(); }, kSharesValues);
  register_op("prim::abs(Tensor x) -> Tensor", [](const Tensor& x) { return op<"aten::abs">(x); }, kPlain);

  register_op("aten::len.Tensor(Tensor t) -> int", &length, kPlain);
  register_op(
      "aten::__getitem__.row(Tensor(a) self, int idx) -> Tensor(a)",
      [](const Tensor& self, int64_t index) { return op<"aten::select.int">(self, 0, index); }, kPlain);
  register_op(
      "aten::_set_item.row(Tensor(a!) self, int idx, t value) -> Tensor(a!)",
      [](const Tensor& self, int64_t index, const Value& value) {
        const Tensor row = op<"aten::select.int">(self, 0, index);
        value.is_tensor() ? op<"aten::copy_">(row, value) : op<"aten::fill_.Scalar">(row, value);
        return self;
      },
      kPlain);
}

}  // namespace

MODELRUN_BUILTIN_OPERATORS() {
  register_casts();
  register_constructors();
  register_properties();
}

}  // namespace modelrun::prims
