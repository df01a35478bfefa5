#include "format/limits.h"
#include "format/program.h"
#include "format/table_writer.h"

namespace modelrun::format {
namespace {

using flatbuffers::Offset;

static_assert(static_cast<int>(fb::ClassKind::MAX) == static_cast<int>(Class::Kind::Enum));
static_assert(static_cast<int>(fb::Role::MAX) == static_cast<int>(Class::Role::Constant));
static_assert(static_cast<int>(fb::InputRuleKind::MAX) == static_cast<int>(InputRule::Kind::Length));

/// Turns one graph into the words that docs/format.md describes.
class BytecodeWriter {
 public:
  BytecodeWriter(TableWriter& tables, const ir::Graph& graph) : tables_(tables) { write_block(graph.body(), 1); }

  const std::vector<uint32_t>& words() const { return words_; }

 private:
  void write_block(const ir::Block& block, uint32_t depth) {
    MODELRUN_CHECK(depth <= kMaxNesting, "blocks are nested more than {} deep", kMaxNesting);
    write_definitions(block.parameters);
    words_.push_back(block.nodes.size());
    for (const ir::Node* node : block.nodes) write_node(*node, depth);
    write_uses(block.results);
  }

  void write_node(const ir::Node& node, uint32_t depth) {
    words_.push_back(tables_.string(node.kind));
    words_.push_back(tables_.string(node.overload));
    words_.push_back(node.location ? tables_.location(*node.location) + 1 : 0);
    words_.push_back(node.attributes.size());
    for (const NodeAttribute& attribute : node.attributes) {
      words_.push_back(tables_.string(attribute.name));
      words_.push_back(tables_.value(attribute.value));
      words_.push_back(attribute.types.size());
      for (const Type& type : attribute.types) words_.push_back(tables_.type(type));
    }
    write_uses(node.inputs);
    words_.push_back(node.blocks.size());
    for (const ir::Block* block : node.blocks) write_block(*block, depth + 1);
    write_definitions(node.outputs);
  }

  void write_definitions(const std::vector<ir::Variable*>& variables) {
    words_.push_back(variables.size());
    for (const ir::Variable* variable : variables) {
      MODELRUN_CHECK(numbers_.emplace(variable, numbers_.size()).second, "%{} is defined twice", variable->name);
      words_.push_back(tables_.type(variable->type));
      words_.push_back(tables_.string(variable->name));
    }
  }

  void write_uses(const std::vector<ir::Variable*>& variables) {
    words_.push_back(variables.size());
    for (const ir::Variable* variable : variables) {
      const auto defined = numbers_.find(variable);
      MODELRUN_CHECK(defined != numbers_.end(), "%{} is used before it is defined", variable->name);
      words_.push_back(defined->second);
    }
  }

  TableWriter& tables_;
  std::vector<uint32_t> words_;
  std::unordered_map<const ir::Variable*, uint32_t> numbers_;
};

/// Arguments of one call are evaluated in an order that depends on the compiler, so every index and offset here is
/// taken in a statement of its own: the bytes must be the same from any build.
class ProgramWriter {
 public:
  explicit ProgramWriter(const Package& package) : package_(package), tables_(builder_, package.classes) {}

  EncodedProgram encode() {
    MODELRUN_CHECK(package_.root, "the package has no top module");
    const uint32_t root = tables_.value(package_.root);
    const auto constants = builder_.CreateVector(tables_.values(package_.constants));
    const auto classes = write_each<fb::Class>(package_.classes);
    const auto functions = write_each<fb::Function>(package_.functions);
    const auto operator_schemas = write_each<fb::Schema>(package_.operator_schemas);
    const auto metadata = write_metadata();
    const auto binary_metadata = write_binary_metadata();
    const auto conversion = package_.conversion ? write(*package_.conversion) : 0;
    TableWriter::Tables tables = tables_.finish();
    fb::FinishProgramBuffer(
        builder_,
        fb::CreateProgram(builder_, kFormatVersion, tables.strings, tables.string_ends, tables.types, tables.storages,
                          tables.tensors, classes, tables.values, tables.locations, functions, root, constants,
                          operator_schemas, metadata, tables.zero_storages, binary_metadata, conversion));
    const auto* bytes = reinterpret_cast<const std::byte*>(builder_.GetBufferPointer());
    return {{bytes, bytes + builder_.GetSize()}, std::move(tables.contents)};
  }

 private:
  template <class Row, class Items>
  Offset<flatbuffers::Vector<Offset<Row>>> write_each(const Items& items) {
    std::vector<Offset<Row>> rows;
    for (const auto& item : items) {
      tables_.check_size();
      rows.push_back(write(item));
    }
    return builder_.CreateVector(rows);
  }

  Offset<fb::Class> write(const std::shared_ptr<const Class>& type) {
    std::vector<fb::Attribute> attributes;
    for (const Class::Attribute& attribute : type->attributes) {
      const uint32_t name = tables_.string(attribute.name);
      attributes.emplace_back(name, tables_.type(attribute.type), static_cast<fb::Role>(attribute.role));
    }
    const std::vector<uint32_t> methods = tables_.strings(type->methods);
    return fb::CreateClassDirect(builder_, tables_.string(type->name), static_cast<fb::ClassKind>(type->kind),
                                 &attributes, &methods);
  }

  Offset<fb::Argument> write(const Argument& argument) {
    const uint32_t name = tables_.string(argument.name);
    const uint32_t type = tables_.type(argument.type);
    std::optional<uint32_t> default_value;
    if (argument.default_value) default_value = tables_.value(*argument.default_value);
    const uint32_t alias = tables_.string(argument.alias);
    return fb::CreateArgument(builder_, name, type, default_value, argument.keyword_only, argument.list_size, alias,
                              tables_.string(argument.spelling));
  }

  Offset<fb::Schema> write(const Schema& schema) {
    const auto arguments = write_each<fb::Argument>(schema.arguments);
    const auto returns = write_each<fb::Argument>(schema.returns);
    const uint32_t name = tables_.string(schema.name);
    return fb::CreateSchema(builder_, name, tables_.string(schema.overload), arguments, returns,
                            schema.variadic_arguments, schema.variadic_returns);
  }

  Offset<fb::SizeSymbol> write(const SizeSymbol& symbol) {
    return fb::CreateSizeSymbol(builder_, tables_.string(symbol.name), symbol.min, symbol.max);
  }

  Offset<fb::SizeRule> write(const SizeRule& rule) {
    return fb::CreateSizeRule(builder_, rule.symbol, rule.scale, rule.offset);
  }

  Offset<fb::InputRule> write(const InputRule& rule) {
    const auto path = builder_.CreateVector(tables_.values(rule.path));
    const auto sizes = write_each<fb::SizeRule>(rule.sizes);
    return fb::CreateInputRule(builder_, static_cast<fb::InputRuleKind>(rule.kind), rule.argument, path,
                               static_cast<uint8_t>(rule.dtype), sizes, tables_.value(rule.constant));
  }

  Offset<fb::Function> write(const decltype(Package::functions)::value_type& entry) {
    const auto& [name, function] = entry;
    MODELRUN_CHECK(function != nullptr, "function '{}' is null", name);
    const BytecodeWriter bytecode(tables_, function->graph);
    tables_.check_size(bytecode.words().size() * sizeof(uint32_t));
    const auto code = builder_.CreateVector(bytecode.words());
    const auto schema = write(function->schema);
    const auto symbols = write_each<fb::SizeSymbol>(function->symbols);
    const auto input_rules = write_each<fb::InputRule>(function->input_rules);
    return fb::CreateFunction(builder_, tables_.string(name), schema, code, symbols, input_rules);
  }

  Offset<flatbuffers::Vector<const fb::MetadataEntry*>> write_metadata() {
    std::vector<fb::MetadataEntry> entries;
    for (const auto& [key, text] : package_.metadata) {
      if (!is_utf8(text)) continue;
      const uint32_t key_index = tables_.string(key);
      entries.emplace_back(key_index, tables_.string(text));
    }
    return builder_.CreateVectorOfStructs(entries);
  }

  Offset<flatbuffers::Vector<Offset<fb::BinaryMetadataEntry>>> write_binary_metadata() {
    std::vector<Offset<fb::BinaryMetadataEntry>> entries;
    for (const auto& [key, bytes] : package_.metadata) {
      if (is_utf8(bytes)) continue;
      tables_.check_size(bytes.size());
      const auto value = builder_.CreateVector(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size());
      entries.push_back(fb::CreateBinaryMetadataEntry(builder_, tables_.string(key), value));
    }
    return builder_.CreateVector(entries);
  }

  Offset<fb::Conversion> write(const DTypeConversion& conversion) {
    std::vector<fb::OriginalDType> originals;
    originals.reserve(conversion.original_dtypes.size());
    for (const auto& [path, dtype] : conversion.original_dtypes)
      originals.emplace_back(tables_.string(path), static_cast<uint32_t>(dtype));
    tables_.check_size(originals.size() * sizeof(fb::OriginalDType));
    return fb::CreateConversionDirect(builder_, static_cast<uint8_t>(conversion.dtype),
                                      static_cast<uint8_t>(conversion.original_dtype), &originals);
  }

  const Package& package_;
  flatbuffers::FlatBufferBuilder builder_;
  TableWriter tables_;
};

}  // namespace

EncodedProgram encode_program(const Package& package) { return ProgramWriter(package).encode(); }

}  // namespace modelrun::format
