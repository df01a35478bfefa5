#include <modelrun/plugin.h>
#include <modelrun/random.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string_view.h>

#include "numpy_arrays.h"

namespace modelrun::python {
namespace {

void bind_error(nb::module_& module) {
  nb::object type = checked(PyErr_NewExceptionWithDoc("modelrun.Error", "A bad package, argument or result of a model.",
                                                      PyExc_RuntimeError, nullptr));
  module.attr("Error") = type;
  nb::register_exception_translator(
      [](const std::exception_ptr& thrown, void* error_type) {
        try {
          std::rethrow_exception(thrown);
        } catch (const Error& error) {
          PyErr_SetObject(static_cast<PyObject*>(error_type), to_text(error.what()).ptr());
        }
      },
      type.release().ptr());
}

void redirect_text() {
  set_warning_handler([](std::string_view message) {
    if (Py_IsInitialized() == 0) return;
    const GilHeld gil;
    nb::module_::import_("warnings").attr("warn")(to_text(message));
  });
  set_print_handler([](std::string_view line) {
    if (Py_IsInitialized() == 0) return;
    const GilHeld gil;
    nb::print(to_text(line));
  });
}

}  // namespace
}  // namespace modelrun::python

NB_MODULE(_native, module) {
  using namespace modelrun::python;
  // A module that is still alive at exit is no fault of its user's.
  nb::set_leak_warnings(false);
  import_numpy();
  redirect_text();
  bind_error(module);
  bind_tensor(module);
  bind_gradients(module);
  bind_object(module);
  bind_module(module);
  bind_operators(module);
  bind_builder(module);
  bind_quantization(module);
  module.attr("__version__") = MODELRUN_VERSION;
  module.def("device_count", &modelrun::device_count, "How many GPUs can be used.");
  module.def(
      "gpu_usage",
      [](std::string_view device) {
        const modelrun::GpuUsage usage = modelrun::gpu_usage(modelrun::Device(device));
        nb::dict totals;
        totals["bytes_in_use"] = usage.bytes_in_use;
        totals["bytes_cached"] = usage.bytes_cached;
        totals["graphs_captured"] = usage.graphs_captured;
        totals["graphs_replayed"] = usage.graphs_replayed;
        totals["host_transfers"] = usage.host_transfers;
        totals["kernels_launched"] = usage.kernels_launched;
        return totals;
      },
      nb::arg("device") = "cuda", "One GPU's memory now, and its running totals.");
  module.def(
      "release_gpu_cache",
      [](std::string_view device) { without_gil([&] { modelrun::release_gpu_cache(modelrun::Device(device)); }); },
      nb::arg("device") = "cuda", "Hands the cached memory back to the driver.");
  module.def("printable", [](const nb::str& text) {
    // A file's name may hold lone surrogates.
    const auto bytes = nb::cast<nb::bytes>(text.attr("encode")("utf-8", "backslashreplace"));
    return to_text(modelrun::printable_lines({bytes.c_str(), bytes.size()}));
  });
  module.def("load_ops", &modelrun::load_ops, nb::arg("library"), "Opens a shared library of custom operators.");
  module.def("manual_seed", &modelrun::manual_seed, nb::arg("seed"), "Seeds the random operators of every module.");
}
