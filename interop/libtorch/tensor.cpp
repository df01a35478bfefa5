#include <modelrun/libtorch/autograd.h>

#include <iostream>

using modelrun::libtorch::translated;

namespace at {
namespace {

modelrun::Shape native(IntArrayRef ints) { return std::span(ints.data(), ints.size()); }

modelrun::CachedVector<modelrun::Index> native(ArrayRef<indexing::TensorIndex> indices) {
  TORCH_CHECK(!indices.empty(), "Passing an empty index list to Tensor::index() is not valid syntax");
  return {indices.begin(), indices.end()};
}

modelrun::DType native(caffe2::TypeMeta type) {
  return modelrun::dtype_from_code(static_cast<int>(type.toScalarType()));
}

/// Without `strides`, the memory is contiguous.
Tensor wrap(void* data, IntArrayRef sizes, std::optional<IntArrayRef> strides, const Deleter& deleter,
            const TensorOptions& options) {
  return translated([&] {
    std::shared_ptr<const void> owner = deleter ? std::shared_ptr<void>(data, deleter) : nullptr;
    const modelrun::DType dtype = native(options.dtype());
    const modelrun::Device device = options.device().native();
    const modelrun::Tensor tensor =
        strides ? modelrun::from_blob(data, native(sizes), native(*strides), dtype, device, std::move(owner))
                : modelrun::from_blob(data, native(sizes), dtype, device, std::move(owner));
    tensor.storage()->expose();
    return detail::finish(Tensor(tensor), options);
  });
}

}  // namespace

namespace detail {

void TypedCall::push(IntArrayRef value) { push(native(value)); }
void TypedCall::push(ArrayRef<double> value) { push(value.vec()); }
void TypedCall::push(const Tensor& value) { push(value.native()); }

void TypedCall::push(TensorList value) {
  modelrun::TensorList tensors;
  for (const Tensor& tensor : value) tensors.push_back(tensor.native());
  push(modelrun::Tensors(tensors));
}

void TypedCall::push(const List<std::optional<Tensor>>& value) {
  modelrun::CachedVector<Tensor> tensors;
  for (const std::optional<Tensor> maybe : value) tensors.push_back(maybe.value_or(Tensor()));
  push(TensorList(tensors));
}

void TypedCall::run() {
  translated([&] { native_.run(); });
}

void TypedCall::take(Scalar& result) { result = Scalar(taken<modelrun::Scalar>()); }
void TypedCall::take(ScalarType& result) { result = ScalarType(taken<modelrun::DType>()); }
void TypedCall::take(Tensor& result) { result = Tensor(taken<modelrun::Tensor>()); }

void TypedCall::take(std::vector<Tensor>& result) {
  for (modelrun::Tensor& tensor : taken<std::vector<modelrun::Tensor>>()) result.emplace_back(std::move(tensor));
}

Tensor finish(Tensor result, const TensorOptions& options) {
  if (options.requires_grad()) result.set_requires_grad(true);
  return result;
}

std::optional<MemoryFormat> either(const TensorOptions& options, std::optional<MemoryFormat> format) {
  TORCH_CHECK(
      !format || !options.memory_format_opt(),
      "Cannot set memory_format both in TensorOptions and explicit argument; please delete the redundant setter.");
  return format ? format : options.memory_format_opt();
}

}  // namespace detail

const modelrun::Tensor& Tensor::checked() const {
  TORCH_CHECK(defined(), "Expected a proper Tensor but got None (or an undefined Tensor in C++)");
  return native_;
}

void Tensor::expect(ScalarType type) const {
  TORCH_CHECK(ScalarType(checked().dtype()) == type, "expected scalar type ", type, " but found ", scalar_type());
}

void Tensor::expect_rank(size_t rank) const {
  translated([&] { modelrun::detail::check_accessible(checked(), rank); });
}

Tensor& Tensor::operator=(const Tensor& source) && {
  translated([&] { checked().copy_(source.checked()); });
  return *this;
}

Tensor& Tensor::operator=(const Scalar& value) && {
  translated([&] { checked().fill_(value.native()); });
  return *this;
}

IntArrayRef Tensor::sizes() const {
  static constexpr int64_t kUndefinedSize = 0;
  return defined() ? IntArrayRef(native_.sizes()) : IntArrayRef(kUndefinedSize);
}

int64_t Tensor::size(int64_t dim) const {
  return defined() ? translated([&] { return native_.size(dim); }) : sizes().at(dim < 0 ? dim + 1 : dim);
}

int64_t Tensor::stride(int64_t dim) const {
  return translated([&] { return checked().stride(dim); });
}

std::string Tensor::toString() const { return defined() ? type().toString() : "UndefinedType"; }

void Tensor::print() const {
  std::cerr << (defined() ? str('[', toString(), ' ', sizes(), ']') : "[UndefinedTensor]") << '\n';
}

void* Tensor::data_ptr() const {
  checked().storage()->expose();
  return native_.raw_data();
}

Tensor Tensor::data() const { return Tensor(checked().detach()); }

Scalar Tensor::item() const {
  return translated([&] { return Scalar(checked().item()); });
}

Tensor Tensor::operator[](int64_t index) const {
  return translated([&] { return Tensor(checked().select(0, index)); });
}

Tensor Tensor::operator[](const Scalar& index) const {
  TORCH_CHECK(index.isIntegral(false), "Can only index tensors with integral scalars");
  return (*this)[index.toLong()];
}

Tensor Tensor::operator[](const Tensor& index) const {
  TORCH_CHECK(index.defined() && index.dim() == 0, "Can only index with tensors that are scalars (zero-dim)");
  return (*this)[index.item()];
}

Tensor Tensor::index(ArrayRef<indexing::TensorIndex> indices) const {
  return translated([&] { return Tensor(modelrun::get_item(native_, at::native(indices))); });
}

Tensor& Tensor::index_put_(ArrayRef<indexing::TensorIndex> indices, const Tensor& value) {
  translated([&] { modelrun::set_item(native_, at::native(indices), value.native_); });
  return *this;
}

Tensor& Tensor::index_put_(ArrayRef<indexing::TensorIndex> indices, const Scalar& value) {
  translated([&] { modelrun::set_item(native_, at::native(indices), value.native()); });
  return *this;
}

Tensor Tensor::index(std::initializer_list<indexing::TensorIndex> indices) const { return index(ArrayRef(indices)); }

Tensor& Tensor::index_put_(std::initializer_list<indexing::TensorIndex> indices, const Tensor& value) {
  return index_put_(ArrayRef(indices), value);
}

Tensor& Tensor::index_put_(std::initializer_list<indexing::TensorIndex> indices, const Scalar& value) {
  return index_put_(ArrayRef(indices), value);
}

Tensor Tensor::toType(ScalarType type) const { return to(scalarTypeToTypeMeta(type)); }

Tensor Tensor::to(caffe2::TypeMeta type, bool non_blocking, bool copy) const {
  return to(device(), type, non_blocking, copy);
}

Tensor Tensor::to(Device device, caffe2::TypeMeta type, bool non_blocking, bool copy) const {
  static constinit detail::LazyOperator op("aten::to.device");
  return detail::call_typed<Tensor, void>(op, *this, device, type.toScalarType(), non_blocking, copy);
}

const Tensor& Tensor::set_requires_grad(bool wanted) const {
  translated([&] { checked().set_requires_grad(wanted); });
  return *this;
}

bool Tensor::is_leaf() const { return !defined() || modelrun::is_leaf(native_); }

void Tensor::backward(const Tensor& gradient, std::optional<bool> retain_graph, bool create_graph,
                      std::optional<TensorList> inputs) const {
  TORCH_CHECK(!inputs || !inputs->empty(), "'inputs' argument to backward cannot be empty");
  torch::autograd::backward({Tensor(checked())}, {gradient}, retain_graph, create_graph,
                            inputs.value_or(TensorList()).vec());
}

Tensor Tensor::grad() const { return defined() ? Tensor(native_.grad()) : Tensor(); }

MutableGrad Tensor::mutable_grad() const { return MutableGrad(Tensor(checked())); }

void MutableGrad::operator=(const Tensor& gradient) && {
  translated([&] { modelrun::set_grad(owner_.native(), gradient.native()); });
}

indexing::TensorIndex::TensorIndex(const char* ellipsis) : Index(Ellipsis) {
  TORCH_CHECK(std::string_view(ellipsis) == "...", "Expected \"...\" to represent an ellipsis index, but got \"",
              ellipsis, "\"");
}

Tensor from_blob(void* data, IntArrayRef sizes, const TensorOptions& options) {
  return wrap(data, sizes, std::nullopt, {}, options);
}

Tensor from_blob(void* data, IntArrayRef sizes, IntArrayRef strides, const TensorOptions& options) {
  return wrap(data, sizes, strides, {}, options);
}

Tensor from_blob(void* data, IntArrayRef sizes, const Deleter& deleter, const TensorOptions& options) {
  return wrap(data, sizes, std::nullopt, deleter, options);
}

Tensor from_blob(void* data, IntArrayRef sizes, IntArrayRef strides, const Deleter& deleter,
                 const TensorOptions& options) {
  return wrap(data, sizes, strides, deleter, options);
}

}  // namespace at

namespace modelrun::libtorch {

TensorData::TensorData() : elements_(empty({0})) {}

TensorData::TensorData(const void* numbers, const Shape& sizes, c10::ScalarType type)
    : elements_(from_blob(const_cast<void*>(numbers), sizes, DType(type)).clone()) {}

TensorData::TensorData(std::initializer_list<TensorData> rows) : TensorData() {
  if (rows.size() == 0) return;
  const Tensor& first = rows.begin()->elements_;
  Shape sizes = first.sizes();
  sizes.insert_at(0, std::ssize(rows));
  elements_ = empty(sizes, first.dtype());
  int64_t index = 0;
  for (const TensorData& row : rows) {
    TORCH_CHECK(row.elements_.sizes() == first.sizes(), "Expected all sub-lists to have sizes: ", first.sizes().str(),
                ", but got sub-list with sizes: ", row.elements_.sizes().str());
    TORCH_CHECK(row.elements_.dtype() == first.dtype(),
                "Expected all elements of the tensor to have the same scalar type: ", c10::ScalarType(first.dtype()),
                ", but got element of scalar type: ", c10::ScalarType(row.elements_.dtype()));
    elements_.select(0, index++).copy_(row.elements_);
  }
}

at::Tensor TensorData::to_tensor(const c10::TensorOptions& options) const {
  c10::ScalarType usual = c10::ScalarType(elements_.dtype());
  if (usual == c10::kInt) usual = c10::kLong;
  if (usual == c10::kDouble) usual = c10::kFloat;
  const caffe2::TypeMeta type = options.has_dtype() ? options.dtype() : scalarTypeToTypeMeta(usual);
  return at::detail::finish(at::Tensor(elements_).to(options.device(), type, false, true), options);
}

}  // namespace modelrun::libtorch
