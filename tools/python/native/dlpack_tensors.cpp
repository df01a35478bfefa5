#include "dlpack_tensors.h"

#include <dlpack/dlpack.h>
#include <modelrun/dlpack.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "numpy_arrays.h"

namespace modelrun::python {
namespace {

using namespace nb::literals;

template <class Managed>
constexpr bool kIsVersioned = std::is_same_v<Managed, DLManagedTensorVersioned>;
template <class Managed>
constexpr const char* kCapsuleName = kIsVersioned<Managed> ? "dltensor_versioned" : "dltensor";
template <class Managed>
constexpr const char* kUsedCapsuleName = kIsVersioned<Managed> ? "used_dltensor_versioned" : "used_dltensor";

template <class Managed>
void release(Managed* managed) {
  if (managed->deleter != nullptr) managed->deleter(managed);
}

template <class Managed>
Tensor consume(nb::handle capsule) {
  auto* managed = static_cast<Managed*>(PyCapsule_GetPointer(capsule.ptr(), kCapsuleName<Managed>));
  if (managed == nullptr) throw nb::python_error();
  PyCapsule_SetName(capsule.ptr(), kUsedCapsuleName<Managed>);
  const std::shared_ptr<const void> owner = make_owner(managed, &release<Managed>);
  if constexpr (kIsVersioned<Managed>) {
    return modelrun::from_dlpack(*managed, owner);
  } else {
    return modelrun::from_dlpack({.version = {DLPACK_MAJOR_VERSION, 0}, .dl_tensor = managed->dl_tensor}, owner);
  }
}

/// For a consumer that is older than DLPack's versions. Takes over `managed`.
DLManagedTensor* without_version(DLManagedTensorVersioned* managed) {
  const auto deleter = [](DLManagedTensor* self) {
    release(static_cast<DLManagedTensorVersioned*>(self->manager_ctx));
    delete self;
  };
  return new DLManagedTensor{.dl_tensor = managed->dl_tensor, .manager_ctx = managed, .deleter = deleter};
}

/// Takes over `managed`.
template <class Managed>
nb::object to_capsule(Managed* managed) {
  PyObject* capsule = PyCapsule_New(managed, kCapsuleName<Managed>, [](PyObject* self) {
    if (PyCapsule_IsValid(self, kCapsuleName<Managed>) == 0) return;
    release(static_cast<Managed*>(PyCapsule_GetPointer(self, kCapsuleName<Managed>)));
  });
  if (capsule == nullptr) release(managed);
  return checked(capsule);
}

using IntPair = std::pair<int, int>;

IntPair dlpack_device(const TensorHandle& self) {
  const Device device = self.tensor.device();
  return {device.kind().dlpack_code, device.index()};
}

Device read_device(IntPair device) {
  if (device.first == kDLCPU) return {};
  if (device.first != kDLCUDA) throw nb::buffer_error("A tensor can be exported only to the CPU or to a CUDA device");
  return Device("cuda:" + std::to_string(device.second));
}

// The stream needs no attention, because a call has finished on the device by the time it returns.
nb::object to_dlpack(const TensorHandle& self, nb::handle /*stream*/, std::optional<IntPair> max_version,
                     std::optional<IntPair> device, std::optional<bool> copy) {
  const Device target = device ? read_device(*device) : self.tensor.device();
  // PyTorch ignores DLPack's read-only flag, so only a copy keeps a module's tensors safe.
  const bool must_copy = !self.writable || target != self.tensor.device();
  if (must_copy && copy == false) throw nb::buffer_error("This tensor can only be exported as a copy");
  Tensor tensor = self.tensor.to(target);
  if ((must_copy || copy == true) && tensor.is_same(self.tensor)) tensor = tensor.clone();
  DLManagedTensorVersioned* managed = modelrun::to_dlpack(tensor);
  if (!tensor.is_same(self.tensor)) managed->flags |= DLPACK_FLAG_BITMASK_IS_COPIED;
  return max_version && max_version->first >= 1 ? to_capsule(managed) : to_capsule(without_version(managed));
}

nb::object to_array(const TensorHandle& self, nb::handle dtype, std::optional<bool> copy) {
  Tensor tensor = self.tensor.to(Device());
  if (!numpy_can_view(tensor)) tensor = tensor.to(DType::Float32);
  const bool copied = !tensor.is_same(self.tensor);
  if (copied && copy == false) throw nb::value_error("NumPy can only hold a copy of this tensor");
  const nb::object array = numpy_view(tensor, copied || self.writable);
  return nb::module_::import_("numpy").attr("array")(array, dtype, "copy"_a = copied ? std::nullopt : copy);
}

nb::tuple to_tuple(const Shape& shape) { return nb::tuple(nb::cast(std::vector<int64_t>(shape))); }

/// A pickle holds the values in a NumPy array, which bfloat16's are widened for, and is read back on the CPU.
nb::tuple pickle(const TensorHandle& self) {
  return nb::make_tuple(to_array(self, nb::none(), std::nullopt), dtype_name(self.tensor.dtype()));
}

void unpickle(TensorHandle* self, const nb::tuple& state) {
  new (self) TensorHandle{from_numpy(state[0]).to(parse_dtype(text_of(state[1]))).clone()};
}

/// PyTorch exports a GPU's tensor only while that GPU is its current one.
class TorchDeviceScope {
 public:
  explicit TorchDeviceScope(nb::handle index)
      : scope_(nb::module_::import_("torch").attr("cuda").attr("device")(index)) {
    scope_.attr("__enter__")();
  }
  TorchDeviceScope(const TorchDeviceScope&) = delete;
  TorchDeviceScope& operator=(const TorchDeviceScope&) = delete;
  ~TorchDeviceScope() {
    PyObject* result = PyObject_CallMethod(scope_.ptr(), "__exit__", "OOO", Py_None, Py_None, Py_None);
    if (result == nullptr) PyErr_WriteUnraisable(scope_.ptr());
    Py_XDECREF(result);
  }

 private:
  nb::object scope_;
};

}  // namespace

Tensor from_dlpack(nb::handle object) {
  nb::object source = nb::borrow(object);
  // PyTorch exports no tensor that wants a gradient, and forgets a pending conjugation or negation.
  const bool is_pytorchs = nb::hasattr(source, "resolve_neg");
  if (is_pytorchs) source = source.attr("detach")().attr("resolve_conj")().attr("resolve_neg")();
  // The producer puts its pending work ahead of CUDA's default stream, and every call waits for that one.
  constexpr int kDefaultStream = 1;
  nb::dict options;
  std::optional<TorchDeviceScope> current_device;
  if (nb::hasattr(source, "__dlpack_device__")) {
    const nb::object device = source.attr("__dlpack_device__")();
    const int type = nb::cast<int>(nb::int_(device[0]));
    if (type == kDLCUDA && is_pytorchs) current_device.emplace(nb::object(device[1]));
    if (type == kDLCUDA || type == kDLCUDAManaged) options["stream"] = kDefaultStream;
  }
  nb::object capsule;
  try {
    capsule = source.attr("__dlpack__")("max_version"_a = nb::make_tuple(DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION),
                                        **options);
  } catch (const nb::python_error& error) {
    if (error.matches(PyExc_BufferError)) throw Error(std::string(text_of(nb::str(error.value()))));
    // This is how the protocol says that a producer is older than versions.
    if (!error.matches(PyExc_TypeError)) throw;
    capsule = source.attr("__dlpack__")(**options);
  }
  if (PyCapsule_IsValid(capsule.ptr(), kCapsuleName<DLManagedTensor>) != 0) return consume<DLManagedTensor>(capsule);
  return consume<DLManagedTensorVersioned>(capsule);
}

void bind_tensor(nb::module_& module) {
  nb::class_<TensorHandle>(module, "Tensor", "A tensor that NumPy cannot hold: bfloat16, on a GPU, or with a gradient.")
      .def(
          "__init__",
          [](TensorHandle* self, nb::handle source) {
            Tensor tensor = is_numpy_array(source) ? from_numpy(source) : from_dlpack(source);
            const bool writable = !tensor.storage()->refuses_writes();
            new (self) TensorHandle{std::move(tensor), writable};
          },
          "source"_a)
      .def_prop_ro("dtype", [](const TensorHandle& self) { return dtype_name(self.tensor.dtype()); })
      .def_prop_ro("device", [](const TensorHandle& self) { return self.tensor.device().str(); })
      .def_prop_ro("shape", [](const TensorHandle& self) { return to_tuple(self.tensor.sizes()); })
      .def("stride", [](const TensorHandle& self) { return to_tuple(self.tensor.strides()); })
      .def("data_ptr", [](const TensorHandle& self) { return reinterpret_cast<uintptr_t>(self.tensor.raw_data()); })
      .def(
          "to",
          [](const TensorHandle& self, std::string_view device) {
            Tensor moved = without_gil([&] { return self.tensor.to(Device(device)); });
            const bool writable = self.writable || !moved.is_same(self.tensor);
            return TensorHandle{std::move(moved), writable};
          },
          "device"_a)
      .def("__array__", &to_array, "dtype"_a = nb::none(), "copy"_a = nb::none())
      .def("__dlpack__", &to_dlpack, nb::kw_only(), "stream"_a = nb::none(), "max_version"_a = nb::none(),
           "dl_device"_a = nb::none(), "copy"_a = nb::none())
      .def("__dlpack_device__", &dlpack_device)
      .def("__getstate__", &pickle)
      .def("__setstate__", &unpickle)
      .def("__repr__", [](const TensorHandle& self) {
        return "<modelrun.Tensor " + std::string(dtype_name(self.tensor.dtype())) + self.tensor.sizes().str() + " on " +
               self.tensor.device().str() + ">";
      });

  module.def("view_storage", [](const TensorHandle& base, std::string_view dtype, const std::vector<int64_t>& sizes,
                                const std::vector<int64_t>& strides, int64_t offset) {
    return TensorHandle{Tensor(base.tensor.storage(), parse_dtype(dtype), sizes, strides, offset), base.writable};
  });
}

}  // namespace modelrun::python
