#pragma once

// modelrun for C99, and for any language that can call C.
//
// No function throws or aborts. One that fails returns a status other than MODELRUN_OK, and leaves its outputs null or
// zero. The caller frees every handle that it is given, in any order, and passing a handle never gives it away.
// Any number of threads may use one handle. Text is UTF-8.

#include <modelrun/api.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/// Defined in <dlpack/dlpack.h>, which is installed beside this header.
struct DLManagedTensorVersioned;

typedef struct modelrun_module modelrun_module;
typedef struct modelrun_value modelrun_value;

typedef enum modelrun_status {
  MODELRUN_OK = 0,
  /// A bad package, argument or value, a failure inside a model, or a lack of memory. Every handle stays usable.
  MODELRUN_FAILED = 1,
  /// A pointer that is needed was null.
  MODELRUN_NULL_ARGUMENT = 2,
  /// Anything else, which is a fault in modelrun or in a custom operator.
  MODELRUN_INTERNAL_ERROR = 3
} modelrun_status;

/// The message of this thread's latest failure, valid until its next one. Empty if there has been none.
MODELRUN_API const char* modelrun_last_error(void);
MODELRUN_API const char* modelrun_version(void);
/// Opens a shared library of custom operators, for the modules that are loaded afterwards.
MODELRUN_API modelrun_status modelrun_load_ops(const char* library);

// Modules.

/// How coarsely matrix products and convolutions may round their operands.
typedef enum modelrun_precision {
  /// Not at all.
  MODELRUN_PRECISION_HIGHEST = 0,
  /// To about TF32's error.
  MODELRUN_PRECISION_HIGH = 1,
  /// To about bfloat16's error.
  MODELRUN_PRECISION_MEDIUM = 2
} modelrun_precision;

/// All zeros gives the defaults.
typedef struct modelrun_load_options {
  /// How many threads one call may use. 0 means the cores that this process is allowed.
  int32_t threads;
  /// Runs methods operator by operator, as they were saved.
  bool no_optimize;
  /// A modelrun_precision.
  int32_t precision;
} modelrun_load_options;

/// All zeros gives the defaults.
typedef struct modelrun_call_options {
  /// A call that runs for longer fails. 0 means no limit.
  double timeout_seconds;
  /// The most bytes of host memory that the call may hold at once. 0 means no limit.
  size_t memory_limit;
} modelrun_call_options;

typedef struct modelrun_argument {
  /// Null for an argument that goes by position.
  const char* name;
  const modelrun_value* value;
} modelrun_argument;

/// `options` may be null.
MODELRUN_API modelrun_status modelrun_load(const char* path, const modelrun_load_options* options,
                                           modelrun_module** module);
/// From the contents of a file, which are not needed afterwards.
MODELRUN_API modelrun_status modelrun_load_bytes(const void* contents, size_t size,
                                                 const modelrun_load_options* options, modelrun_module** module);
/// Writes the module as it is now, with its assigned weights, state and dtype, and replaces `path` atomically.
MODELRUN_API modelrun_status modelrun_module_save(const modelrun_module* module, const char* path);
/// Accepts null.
MODELRUN_API void modelrun_module_free(modelrun_module* module);
/// A module with its own state, which shares the weights.
MODELRUN_API modelrun_status modelrun_module_clone(const modelrun_module* module, modelrun_module** clone);

/// Calls `method`, such as "forward". The result's tensors are the caller's: no later call changes them.
/// `options` may be null.
MODELRUN_API modelrun_status modelrun_module_call(modelrun_module* module, const char* method,
                                                  const modelrun_argument* arguments, size_t count,
                                                  const modelrun_call_options* options, modelrun_value** result);

/// Sets every `training` attribute to false.
MODELRUN_API modelrun_status modelrun_module_eval(modelrun_module* module);
/// Gives whatever a method writes the value that it had when it was loaded. After a call was stopped between its
/// writes in place, calls that use state fail until this is done.
MODELRUN_API modelrun_status modelrun_module_reset_state(modelrun_module* module);
/// Converts the floating-point parameters and buffers to a dtype such as "float64".
MODELRUN_API modelrun_status modelrun_module_to_dtype(modelrun_module* module, const char* dtype);
/// Moves the module to "cpu", "cuda" or "cuda:1".
MODELRUN_API modelrun_status modelrun_module_to_device(modelrun_module* module, const char* device);

/// A dict from each method's name to its declaration.
MODELRUN_API modelrun_status modelrun_module_methods(const modelrun_module* module, modelrun_value** methods);
/// A dict of the notes and extra files. A value may hold any bytes, so take its length from modelrun_value_string().
MODELRUN_API modelrun_status modelrun_module_metadata(const modelrun_module* module, modelrun_value** metadata);
/// A list of the parameters' dotted paths, in PyTorch's order.
MODELRUN_API modelrun_status modelrun_module_parameter_names(const modelrun_module* module, modelrun_value** names);
/// A copy of the parameter, buffer or other attribute at a dotted path such as "fc.weight".
MODELRUN_API modelrun_status modelrun_module_get(const modelrun_module* module, const char* path,
                                                 modelrun_value** value);
/// Stores a copy of `value`. The next call uses it, and the file does not change.
MODELRUN_API modelrun_status modelrun_module_set(modelrun_module* module, const char* path,
                                                 const modelrun_value* value);

// Making values. A value never changes, except for the elements of its tensors.

MODELRUN_API modelrun_status modelrun_new_none(modelrun_value** value);
MODELRUN_API modelrun_status modelrun_new_bool(bool flag, modelrun_value** value);
MODELRUN_API modelrun_status modelrun_new_int(int64_t number, modelrun_value** value);
MODELRUN_API modelrun_status modelrun_new_float(double number, modelrun_value** value);
MODELRUN_API modelrun_status modelrun_new_complex(double real, double imaginary, modelrun_value** value);
/// Copies `length` bytes. A string also stands for a device.
MODELRUN_API modelrun_status modelrun_new_string(const char* text, size_t length, modelrun_value** value);

/// Shares the memory of `tensor`, and takes it over even on failure: its deleter runs once, on any thread, when no
/// value or module needs the memory any more. With a null deleter the struct may go at once, but the elements must
/// outlive the value, and any module that keeps its arguments as state.
MODELRUN_API modelrun_status modelrun_new_tensor(struct DLManagedTensorVersioned* tensor, modelrun_value** value);
/// Copies the elements, and leaves `tensor` with the caller.
MODELRUN_API modelrun_status modelrun_new_tensor_copy(const struct DLManagedTensorVersioned* tensor,
                                                      modelrun_value** value);

MODELRUN_API modelrun_status modelrun_new_list(modelrun_value* const* items, size_t count, modelrun_value** value);
MODELRUN_API modelrun_status modelrun_new_tuple(modelrun_value* const* items, size_t count, modelrun_value** value);
MODELRUN_API modelrun_status modelrun_new_dict(modelrun_value* const* keys, modelrun_value* const* items, size_t count,
                                               modelrun_value** value);
/// Accepts null.
MODELRUN_API void modelrun_value_free(modelrun_value* value);

// Reading values. Asking for the wrong kind fails.

typedef enum modelrun_kind {
  MODELRUN_NONE = 0,
  MODELRUN_BOOL = 1,
  MODELRUN_INT = 2,
  MODELRUN_FLOAT = 3,
  MODELRUN_COMPLEX = 4,
  /// Also a device, as its name.
  MODELRUN_STRING = 5,
  MODELRUN_TENSOR = 6,
  MODELRUN_LIST = 7,
  MODELRUN_TUPLE = 8,
  MODELRUN_DICT = 9,
  /// An instance of a script class or enum, or the like. Methods take it back.
  MODELRUN_OBJECT = 10
} modelrun_kind;

MODELRUN_API modelrun_status modelrun_value_kind(const modelrun_value* value, modelrun_kind* kind);
MODELRUN_API modelrun_status modelrun_value_bool(const modelrun_value* value, bool* flag);
/// Also reads a bool.
MODELRUN_API modelrun_status modelrun_value_int(const modelrun_value* value, int64_t* number);
/// Also reads an int or a bool.
MODELRUN_API modelrun_status modelrun_value_float(const modelrun_value* value, double* number);
/// Reads any number.
MODELRUN_API modelrun_status modelrun_value_complex(const modelrun_value* value, double* real, double* imaginary);
/// `text` ends with a zero byte, and lives as long as `value`. `length` may be null.
MODELRUN_API modelrun_status modelrun_value_string(const modelrun_value* value, const char** text, size_t* length);

/// The tensor, dense and in row-major order, on `device` or, if that is null, where it is. It is copied only if that
/// is needed. The result outlives `value`, until the caller runs its deleter.
MODELRUN_API modelrun_status modelrun_value_tensor(const modelrun_value* value, const char* device,
                                                   struct DLManagedTensorVersioned** tensor);

/// Of a list, tuple or dict.
MODELRUN_API modelrun_status modelrun_value_length(const modelrun_value* value, size_t* length);
/// Of a list or tuple.
MODELRUN_API modelrun_status modelrun_value_item(const modelrun_value* value, size_t index, modelrun_value** item);
/// A dict's item under a string key, a named tuple's field, or an object's attribute.
MODELRUN_API modelrun_status modelrun_value_field(const modelrun_value* value, const char* name, modelrun_value** item);
/// Two lists, in the dict's order.
MODELRUN_API modelrun_status modelrun_value_entries(const modelrun_value* value, modelrun_value** keys,
                                                    modelrun_value** items);

#ifdef __cplusplus
}
#endif
