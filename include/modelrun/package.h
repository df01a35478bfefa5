#pragma once

#include <modelrun/containers.h>
#include <modelrun/ir.h>
#include <modelrun/schema.h>

#include <filesystem>
#include <iosfwd>

namespace modelrun {

/// A size that may change from call to call, within bounds that include their ends.
struct SizeSymbol {
  std::string name;
  int64_t min = 0;
  int64_t max = INT64_MAX;
};

/// `scale * symbol + offset`, or the fixed size `offset` when there is no symbol.
struct SizeRule {
  /// An index into Function::symbols.
  std::optional<uint32_t> symbol;
  int64_t scale = 1;
  int64_t offset = 0;
};

/// What export assumed about one argument, or about one item inside it.
struct InputRule {
  enum class Kind : uint8_t {
    Tensor,    ///< Of `dtype`, with one of `sizes` for each dimension.
    Integer,   ///< An int that obeys the one entry of `sizes`.
    Constant,  ///< Equal to `constant`.
    Length,    ///< A list, tuple or dict whose length obeys the one entry of `sizes`.
  };

  Kind kind = Kind::Tensor;
  /// An index into the schema's arguments, where `self` is 0.
  uint32_t argument = 0;
  /// The indices and keys that lead from the argument to the item.
  std::vector<Value> path;
  DType dtype = DType::Float32;
  std::vector<SizeRule> sizes;
  Value constant;
};

/// A method or a free function. It has one result, and a method's first argument is `self`.
struct Function {
  /// Its name is the short one: "forward".
  Schema schema;
  ir::Graph graph;
  std::vector<SizeSymbol> symbols;
  std::vector<InputRule> input_rules;
};

/// The file that a package was read from, and in which its large storages may still lie. Thread-safe.
class MODELRUN_API PackageFile {
 public:
  virtual ~PackageFile() = default;
  /// Absolute.
  virtual const std::filesystem::path& path() const = 0;
  /// A hash of the file's checksums. Empty once path() no longer leads to the file as it was read.
  virtual std::optional<uint64_t> fingerprint() const = 0;

  /// Whether reading `storage` reads the file.
  virtual bool is_mapped(const Storage& storage) const = 0;
  /// Throws if the mapped bytes have changed since loading. One system call, unless the file's status has changed.
  virtual void check_unchanged() const = 0;
  /// Puts a private copy in place of a mapped storage's bytes, at the same address. Others may read it meanwhile.
  virtual void detach(const Storage& storage) const = 0;
  /// Says that `storage` will not be read again soon, so that its unmodified pages may leave resident memory.
  virtual void release_pages(const Storage& storage) const = 0;
};

/// Notes and extra files. A key is UTF-8, and a value is any bytes.
using Metadata = std::map<std::string, std::string>;

/// What a module remembers of Module::to(DType).
struct DTypeConversion {
  DType dtype = DType::Float32;
  /// The floating-point dtype that most parameters had when the methods were recorded, which those may name.
  DType original_dtype = DType::Float32;
  /// The dtype that each floating-point tensor had then, by its dotted path.
  std::map<std::string, DType> original_dtypes;
};

/// Everything in a .pkg. Values that share an object, a container or a storage still do after a round trip.
struct Package {
  std::vector<std::shared_ptr<const Class>> classes;
  /// By qualified name. A method's is "<class name>.<method>".
  std::map<std::string, std::shared_ptr<const Function>, std::less<>> functions;
  /// The top module.
  Ref<Object> root;
  /// What `prim::Constant[pool=N]` refers to.
  std::vector<Value> constants;
  /// How the converter saw each custom operator, to be checked against its registration.
  std::vector<Schema> operator_schemas;
  Metadata metadata;
  /// Set if the module was saved after to(DType).
  std::optional<DTypeConversion> conversion;
  /// Null for a package that was built in memory, or read from there.
  std::shared_ptr<const PackageFile> file;
};

/// Parses a file and maps its weights privately. The programs are not yet verified or linked: load() does that.
MODELRUN_API Package read_package(const std::filesystem::path& path);
/// From a file's contents, which are not needed afterwards.
MODELRUN_API Package read_package(std::span<const std::byte> contents);
/// Reads `stream` to its end.
MODELRUN_API Package read_package(std::istream& stream);
/// Replaces `path` atomically. The same package always gives the same bytes.
MODELRUN_API void write_package(const Package& package, const std::filesystem::path& path);
MODELRUN_API void write_package(const Package& package, std::ostream& stream);

/// Throws unless the graphs pass ir::verify(), and the schemas, rules, classes and references agree with them.
MODELRUN_API void verify_package(const Package& package);

/// A node that no registered operator can run.
struct MissingOperator {
  /// With its overload, if the node names one.
  std::string name;
  /// Empty if nothing of that name is registered, and otherwise why no overload fits.
  std::string reason;
  std::shared_ptr<const ir::Location> location;
};

/// The first use of each operator that the runtime lacks, whether or not a call can reach it.
MODELRUN_API std::vector<MissingOperator> find_missing_operators(const Package& package);

}  // namespace modelrun
