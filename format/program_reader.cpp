#include "format/limits.h"
#include "format/program.h"
#include "format/table_reader.h"

namespace modelrun::format {
namespace {

/// Builds one graph from the words that docs/format.md describes. No count is believed in advance: each item takes
/// at least one word, so a false count runs out of words. Scopes and types are left to ir::verify().
class BytecodeReader {
 public:
  BytecodeReader(TableReader& tables, std::span<const uint32_t> words, ir::Graph& graph)
      : tables_(tables), words_(words), graph_(graph) {}

  void read() {
    read_block(graph_.body(), 1);
    MODELRUN_CHECK(words_.empty(), "the bytecode goes on for {} word(s) after its end", words_.size());
  }

 private:
  uint32_t next() {
    MODELRUN_CHECK(!words_.empty(), "the bytecode ends too soon");
    const uint32_t word = words_.front();
    words_ = words_.subspan(1);
    return word;
  }

  void read_block(ir::Block& block, uint32_t depth) {
    MODELRUN_CHECK(depth <= kMaxNesting, "blocks are nested more than {} deep", kMaxNesting);
    for (uint32_t left = next(); left > 0; --left) {
      const Type& type = tables_.type(next());
      variables_.push_back(graph_.add_parameter(&block, type, tables_.string(next())));
    }
    for (uint32_t left = next(); left > 0; --left) block.nodes.push_back(read_node(depth));
    block.results = read_uses();
  }

  ir::Node* read_node(uint32_t depth) {
    const std::string& kind = tables_.string(next());
    ir::Node* node = graph_.make_node(kind);
    MODELRUN_CHECK(node->kind == kind, "'{}' is not an operator's name without its overload", kind);
    node->overload = tables_.string(next());
    if (const uint32_t location = next(); location != 0) node->location = tables_.location(location - 1);
    for (uint32_t left = next(); left > 0; --left) node->attributes.push_back(read_attribute());
    node->inputs = read_uses();
    for (uint32_t left = next(); left > 0; --left)
      read_block(*node->blocks.emplace_back(graph_.make_block()), depth + 1);
    for (uint32_t left = next(); left > 0; --left) {
      const Type& type = tables_.type(next());
      variables_.push_back(graph_.add_output(node, type, tables_.string(next())));
    }
    return node;
  }

  NodeAttribute read_attribute() {
    NodeAttribute attribute;
    attribute.name = tables_.string(next());
    attribute.value = tables_.value(next());
    for (uint32_t left = next(); left > 0; --left) attribute.types.push_back(tables_.type(next()));
    return attribute;
  }

  std::vector<ir::Variable*> read_uses() {
    std::vector<ir::Variable*> uses;
    for (uint32_t left = next(); left > 0; --left) {
      const uint32_t number = next();
      MODELRUN_CHECK(number < variables_.size(), "variable {} is out of range: there are {} so far", number,
                     variables_.size());
      uses.push_back(variables_[number]);
    }
    return uses;
  }

  TableReader& tables_;
  std::span<const uint32_t> words_;
  ir::Graph& graph_;
  std::vector<ir::Variable*> variables_;
};

Argument read_argument(TableReader& tables, const fb::Argument& row) {
  Argument argument;
  argument.name = tables.string(row.name());
  argument.type = tables.type(row.type());
  if (row.default_value()) argument.default_value.emplace(tables.value(*row.default_value()));
  argument.keyword_only = row.keyword_only();
  argument.list_size = row.list_size();
  MODELRUN_CHECK(static_cast<size_t>(argument.list_size.value_or(0)) <= kMaxRank,
                 "a list cannot have the fixed size {}", *argument.list_size);
  argument.alias = tables.string(row.alias());
  argument.spelling = tables.string(row.spelling());
  return argument;
}

Schema read_schema(TableReader& tables, const fb::Schema& row) {
  Schema schema;
  schema.name = tables.string(row.name());
  schema.overload = tables.string(row.overload());
  tables.for_each(row.arguments(), "argument",
                  [&](const fb::Argument& argument) { schema.arguments.push_back(read_argument(tables, argument)); });
  tables.for_each(row.returns(), "result",
                  [&](const fb::Argument& result) { schema.returns.push_back(read_argument(tables, result)); });
  schema.variadic_arguments = row.variadic_arguments();
  schema.variadic_returns = row.variadic_returns();
  return schema;
}

InputRule read_input_rule(TableReader& tables, const fb::InputRule& row, const Function& function) {
  InputRule rule;
  rule.kind = checked_enum<InputRule::Kind>(row.kind(), "kind of rule");
  rule.argument = row.argument();
  MODELRUN_CHECK(rule.argument < function.schema.arguments.size(), "argument {} is out of range", rule.argument);
  rule.path = tables.values(row.path());
  rule.dtype = dtype_from_code(row.dtype());
  tables.for_each(row.sizes(), "size", [&](const fb::SizeRule& size) {
    MODELRUN_CHECK(!size.symbol() || *size.symbol() < function.symbols.size(), "symbol {} is out of range",
                   *size.symbol());
    rule.sizes.push_back({size.symbol(), size.scale(), size.offset()});
  });
  rule.constant = tables.value(row.constant());
  return rule;
}

std::shared_ptr<const Function> read_function(TableReader& tables, const fb::Function& row) {
  auto function = std::make_shared<Function>();
  function->schema = read_schema(tables, *row.schema());
  BytecodeReader(tables, tables.elements(row.code()), function->graph).read();
  tables.for_each(row.symbols(), "symbol", [&](const fb::SizeSymbol& symbol) {
    function->symbols.push_back({tables.string(symbol.name()), symbol.min(), symbol.max()});
  });
  tables.for_each(row.input_rules(), "input rule", [&](const fb::InputRule& rule) {
    function->input_rules.push_back(read_input_rule(tables, rule, *function));
  });
  return function;
}

DTypeConversion read_conversion(TableReader& tables, const fb::Conversion& row) {
  const auto floating_dtype = [](int64_t code) {
    const DType dtype = dtype_from_code(code);
    MODELRUN_CHECK(is_floating(dtype), "a module cannot have been converted from {}", dtype);
    return dtype;
  };
  DTypeConversion conversion{dtype_from_code(row.dtype()), floating_dtype(row.original_dtype())};
  for (const fb::OriginalDType& original : tables.elements(row.original_dtypes()))
    conversion.original_dtypes.emplace(tables.string(original.path()), floating_dtype(original.dtype()));
  return conversion;
}

Package read_program(TableReader& tables, const fb::Program& program) {
  Package package;
  package.classes = tables.classes();
  const Value& root = tables.value(program.root());
  MODELRUN_CHECK(root.is_object(), "the top module is not an object");
  package.root = Ref<Object>::share(root.to_object());
  package.constants = tables.values(program.constants());
  tables.for_each(program.functions(), "function", [&](const fb::Function& row) {
    const std::string& name = tables.string(row.qualified_name());
    MODELRUN_CHECK(package.functions.emplace(name, read_function(tables, row)).second, "'{}' appears twice", name);
  });
  tables.for_each(program.operator_schemas(), "operator schema",
                  [&](const fb::Schema& row) { package.operator_schemas.push_back(read_schema(tables, row)); });
  for (const fb::MetadataEntry& entry : tables.elements(program.metadata())) {
    package.metadata.emplace(tables.string(entry.key()), tables.string(entry.value()));
  }
  tables.for_each(program.binary_metadata(), "metadata entry", [&](const fb::BinaryMetadataEntry& entry) {
    const std::span<const uint8_t> bytes = tables.elements(entry.value());
    package.metadata.emplace(tables.string(entry.key()), std::string(bytes.begin(), bytes.end()));
  });
  if (program.conversion() != nullptr) package.conversion = read_conversion(tables, *program.conversion());
  return package;
}

template <class Root>
const Root& verified_root(Bytes program) {
  MODELRUN_CHECK(program.size() <= kMaxProgramBytes, "the program is larger than the limit of {} MiB",
                 kMaxProgramBytes / kMebibyte);
  flatbuffers::Verifier::Options options;
  // A table and the offset that leads to it take eight bytes, unless tables are shared.
  options.max_tables = program.size() / 8;
  flatbuffers::Verifier verifier(reinterpret_cast<const uint8_t*>(program.data()), program.size(), options);
  MODELRUN_CHECK(verifier.VerifyBuffer<Root>(fb::ProgramIdentifier()),
                 "the program is malformed: a table is missing or out of bounds");
  return *flatbuffers::GetRoot<Root>(program.data());
}

}  // namespace

void check_format_version(Bytes program) {
  const uint32_t version = verified_root<fb::Header>(program).format_version();
  MODELRUN_CHECK(version != 0, "the program is malformed: it has no format version");
  MODELRUN_CHECK(version <= kFormatVersion,
                 "the package has format version {}, which is newer than the version {} that modelrun " MODELRUN_VERSION
                 " reads; upgrade modelrun",
                 version, kFormatVersion);
}

Package decode_program(Bytes program, uint64_t weight_bytes, StorageSource storage_source) {
  check_format_version(program);
  const auto& root = verified_root<fb::Program>(program);
  try {
    TableReader tables(root, program.size(), weight_bytes, storage_source);
    return read_program(tables, root);
  } catch (const Error& error) {
    fail("the program is malformed: {}", error.what());
  }
}

}  // namespace modelrun::format
