#include "layer_weights.h"

#include <algorithm>
#include <unordered_map>

namespace modelrun::python {
namespace {

using Kind = LayerWeight::Kind;
using Use = std::pair<Kind, bool>;

constexpr std::string_view kScales = "_scales";
constexpr std::string_view kFormat = "_format";

void list_nodes(const ir::Block& block, std::vector<ir::Node*>& nodes) {
  for (ir::Node* node : block.nodes) {
    nodes.push_back(node);
    for (const ir::Block* inner : node->blocks) list_nodes(*inner, nodes);
  }
}

/// A graph's nodes in order, and who reads each variable. Null stands for a block's result.
struct Listing {
  explicit Listing(const ir::Graph& graph) : readers(graph.variable_count()) {
    list_nodes(graph.body(), nodes);
    const auto add_results = [&](const ir::Block& block) {
      for (const ir::Variable* result : block.results) readers[result->id].emplace_back(nullptr, 0);
    };
    add_results(graph.body());
    for (const ir::Node* node : nodes) {
      for (size_t index = 0; index < node->inputs.size(); ++index)
        readers[node->inputs[index]->id].emplace_back(node, index);
      for (const ir::Block* inner : node->blocks) add_results(*inner);
    }
  }

  std::vector<ir::Node*> nodes;
  std::vector<std::vector<std::pair<const ir::Node*, size_t>>> readers;
};

bool is_constant(const ir::Variable& variable, const Value& wanted) {
  const std::optional<Value> value = ir::constant_value(variable);
  return value && value->repr() == wanted.repr();
}

bool overlap(const Tensor& a, const Tensor& b) {
  const auto end_of = [](const Tensor& tensor) {
    int64_t last = 0;
    for (int64_t dim = 0; dim < tensor.dim(); ++dim) last += (tensor.size(dim) - 1) * tensor.stride(dim);
    return tensor.raw_data() + (last + 1) * tensor.element_size();
  };
  return a.raw_data() < end_of(b) && b.raw_data() < end_of(a);
}

bool is_same_view(const Tensor& a, const Tensor& b) {
  return a.raw_data() == b.raw_data() && a.dtype() == b.dtype() && a.sizes() == b.sizes() && a.strides() == b.strides();
}

/// Follows every method of every module, knowing which module each variable holds.
class Finder {
 public:
  explicit Finder(const Package& package) : package_(package) {
    add_module(*package.root, "");
    for (const Value& constant : package.constants) pin(constant);
    std::set<const Function*> followed;
    for (Object* module : modules_) {
      for (const std::string& method : module->type->methods) {
        if (const Function* function = find(module->type->name + "." + method)) {
          followed.insert(function);
          follow(*function, module);
        }
      }
    }
    for (const auto& [name, function] : package.functions) {
      if (!followed.contains(function.get())) follow(*function, nullptr);
    }
  }

  std::vector<LayerWeight> weights() const {
    std::vector<LayerWeight> found;
    std::unordered_map<const ir::Node*, DType> dtypes;
    for (const Candidate& candidate : candidates_) {
      if (!is_free(candidate)) continue;
      LayerWeight weight = candidate.weight;
      const auto differs = [&](const ir::Node* read) {
        return dtypes.try_emplace(read, weight.tensor.dtype()).first->second != weight.tensor.dtype();
      };
      weight.is_transposed = candidate.uses.begin()->second;
      for (const auto& [kind, is_transposed] : candidate.uses) weight.kinds.insert(kind);
      if (std::ranges::none_of(weight.reads, differs)) found.push_back(std::move(weight));
    }
    return found;
  }

 private:
  struct Candidate {
    LayerWeight weight;
    std::set<Use> uses;
    bool has_other_uses = false;
  };

  const Function* find(const std::string& name) const {
    const auto found = package_.functions.find(name);
    return found != package_.functions.end() ? found->second.get() : nullptr;
  }

  const Listing& listing_of(const Function& function) {
    return listings_.try_emplace(&function, function.graph).first->second;
  }

  void add_module(Object& module, const std::string& path) {
    if (!seen_.insert(&module).second) return;
    modules_.push_back(&module);
    for (size_t slot = 0; slot < module.slots.size(); ++slot) {
      const Value& value = module.slots[slot];
      const Class::Attribute& attribute = module.type->attributes[slot];
      if (value.is_object() && value.to_object().type->kind == Class::Kind::Module) {
        add_module(value.to_object(), path + attribute.name + ".");
      } else if (value.is_tensor() && attribute.role == Class::Role::Parameter) {
        add_slot(module, slot, path + attribute.name);
      } else {
        pin(value);
      }
    }
  }

  void add_slot(Object& module, size_t slot, const std::string& name) {
    const Tensor& tensor = module.slots[slot].to_tensor();
    auto found = std::ranges::find_if(
        candidates_, [&](const Candidate& known) { return is_same_view(known.weight.tensor, tensor); });
    if (found == candidates_.end()) found = candidates_.insert(found, {{.name = name, .tensor = tensor}});
    found->weight.slots.emplace_back(&module, slot);
    by_slot_[{&module, slot}] = found - candidates_.begin();
  }

  /// What is kept anywhere but in the tree of modules must stay as it is.
  void pin(const Value& value) {
    if (value.is_tensor()) {
      pinned_tensors_.push_back(value.to_tensor());
    } else if (value.is_object() && pinned_.insert(&value.to_object()).second) {
      pinned_classes_.insert(value.to_object().type.get());
      for (const Value& slot : value.to_object().slots) pin(slot);
    } else if (value.is_tuple() || (value.is_list() && pinned_.insert(&value.to_list()).second)) {
      for (const Value& item : value.items()) pin(item);
    } else if (value.is_dict() && pinned_.insert(&value.to_dict()).second) {
      for (const auto& [key, item] : value.to_dict().entries()) pin(item);
    }
  }

  void follow(const Function& function, Object* self) {
    std::unordered_map<const ir::Variable*, Object*> owners;
    if (self != nullptr && !function.graph.body().parameters.empty())
      owners[function.graph.body().parameters[0]] = self;
    for (const ir::Node* node : listing_of(function).nodes) {
      if (node->kind != ir::kinds::kGetAttr && node->kind != ir::kinds::kSetAttr) continue;
      const std::string& name = node->attribute("name").to_string();
      Object* owner = owners[node->inputs[0]];
      const size_t slot = owner != nullptr ? owner->type->find_attribute(name).value_or(SIZE_MAX) : SIZE_MAX;
      const Value value = slot != SIZE_MAX ? owner->slots[slot] : Value();
      if (slot == SIZE_MAX || node->kind == ir::kinds::kSetAttr) {
        unknown_attributes_.emplace(node->inputs[0]->type.name(), name);
        // Any module of its class may now stand in this one's place.
        if (value.is_object()) pin(value);
      } else if (value.is_object()) {
        owners[node->outputs[0]] = &value.to_object();
      } else if (const auto found = by_slot_.find({owner, slot}); found != by_slot_.end()) {
        Candidate& candidate = candidates_[found->second];
        candidate.weight.reads.push_back(node);
        add_uses(function, *node->outputs[0], false, 0, candidate);
      }
    }
  }

  const Function* callee_of(const ir::Node& call) const {
    if (call.kind == ir::kinds::kCallMethod)
      return find(call.inputs[0]->type.name() + "." + call.attribute("name").to_string());
    const ir::Node* source = call.kind == ir::kinds::kCallFunction ? call.inputs[0]->producer : nullptr;
    const bool is_named =
        source != nullptr && source->kind == ir::kinds::kConstant && source->find_attribute("name") != nullptr;
    return is_named ? find(source->attribute("name").to_string()) : nullptr;
  }

  void add_uses(const Function& function, const ir::Variable& variable, bool is_transposed, int depth,
                Candidate& candidate) {
    constexpr int kMaxDepth = 4;
    for (const auto& [node, index] : listing_of(function).readers[variable.id]) {
      if (node == nullptr || depth == kMaxDepth) {
        candidate.has_other_uses = true;
      } else if (node->kind == "aten::t" ||
                 (node->kind == "aten::permute" && is_constant(*node->inputs[1], Shape{1, 0}))) {
        add_uses(function, *node->outputs[0], !is_transposed, depth + 1, candidate);
      } else if (const Function* callee = callee_of(*node)) {
        const size_t parameter = index - (node->kind == ir::kinds::kCallFunction ? 1 : 0);
        add_uses(*callee, *callee->graph.body().parameters.at(parameter), is_transposed, depth + 1, candidate);
      } else if (const std::optional<Use> use = layer_of(node->kind, index)) {
        const bool has_flag = node->kind == "aten::convolution" || node->kind == "aten::_convolution";
        const bool spreads = has_flag && !is_constant(*node->inputs[6], false);
        candidate.uses.emplace(spreads ? Kind::TransposedConvolution : use->first, use->second != is_transposed);
      } else {
        candidate.has_other_uses = true;
      }
    }
  }

  bool is_free(const Candidate& candidate) const {
    const Tensor& tensor = candidate.weight.tensor;
    if (candidate.has_other_uses || candidate.uses.empty() || tensor.numel() == 0 ||
        !(tensor.dtype() == DType::Float32 || is_half(tensor.dtype()))) {
      return false;
    }
    const auto disagrees = [&](const Use& use) {
      const bool takes_matrix = use.first == Kind::Product || use.first == Kind::Embedding;
      return use.second != candidate.uses.begin()->second || (takes_matrix ? tensor.dim() != 2 : tensor.dim() < 3);
    };
    const auto is_fixed = [&](const std::pair<Object*, size_t>& slot) {
      const Class& type = *slot.first->type;
      const std::string& name = type.attributes[slot.second].name;
      return pinned_classes_.contains(&type) || unknown_attributes_.contains({type.name, name}) ||
             unknown_attributes_.contains({"", name}) || type.find_attribute(name + std::string(kScales)) ||
             type.find_attribute(name + std::string(kFormat));
    };
    const auto shares_memory = [&](const Candidate& other) {
      return &other != &candidate && overlap(other.weight.tensor, tensor);
    };
    return std::ranges::none_of(candidate.uses, disagrees) && std::ranges::none_of(candidate.weight.slots, is_fixed) &&
           std::ranges::none_of(candidates_, shares_memory) &&
           std::ranges::none_of(pinned_tensors_, [&](const Tensor& other) { return overlap(other, tensor); });
  }

  const Package& package_;
  std::vector<Object*> modules_;
  std::set<const Object*> seen_;
  std::vector<Candidate> candidates_;
  std::map<std::pair<const Object*, size_t>, size_t> by_slot_;
  std::map<const Function*, Listing> listings_;
  std::set<const void*> pinned_;
  std::set<const Class*> pinned_classes_;
  std::vector<Tensor> pinned_tensors_;
  /// By class and name, those that are assigned, or read from a module that is not known.
  std::set<std::pair<std::string, std::string>> unknown_attributes_;
};

/// Gives classes their new attributes, and makes the modules again as objects of those.
class Widener {
 public:
  void add(const Class& original, size_t slot, Class::Role role_of_scales) {
    std::shared_ptr<Class>& wider = classes_[&original];
    if (!wider) wider = std::make_shared<Class>(original);
    const std::string name = original.attributes[slot].name;
    if (wider->find_attribute(name + std::string(kFormat))) return;
    wider->attributes.push_back({name + std::string(kScales), Type::optional(TypeKind::Tensor), role_of_scales});
    wider->attributes.push_back({name + std::string(kFormat), TypeKind::String});
  }

  Ref<Object> widened(Object& module) {
    if (const auto made = objects_.find(&module); made != objects_.end()) return made->second;
    const auto wider = classes_.find(module.type.get());
    const Ref<Object> made = wider != classes_.end() ? make_ref<Object>(wider->second) : Ref<Object>::share(module);
    objects_[&module] = made;
    originals_.push_back(Ref<Object>::share(module));
    for (size_t slot = 0; slot < module.slots.size(); ++slot) {
      const Value value = module.slots[slot];
      made->slots[slot] = value.is_object() ? Value(widened(value.to_object())) : value;
    }
    for (size_t slot = module.slots.size() + 1; slot < made->slots.size(); slot += 2) made->slots[slot] = "float";
    return made;
  }

  void apply(Package& package) {
    package.root = widened(*package.root);
    for (std::shared_ptr<const Class>& type : package.classes) {
      if (const auto wider = classes_.find(type.get()); wider != classes_.end()) type = wider->second;
    }
  }

 private:
  std::map<const Class*, std::shared_ptr<Class>> classes_;
  std::map<const Object*, Ref<Object>> objects_;
  /// Kept alive, as the keys point to them.
  std::vector<Ref<Object>> originals_;
};

/// Turns each of `reads` into a call of modelrun::dequantize, with the nodes that give its operands before it.
void dequantize_reads(ir::Graph& graph, ir::Block& block, const std::map<const ir::Node*, const LayerWeight*>& reads) {
  std::vector<ir::Node*> nodes;
  for (ir::Node* node : block.nodes) {
    for (ir::Block* inner : node->blocks) dequantize_reads(graph, *inner, reads);
    if (const auto found = reads.find(node); found != reads.end()) {
      const auto attribute = [&](std::string_view suffix, const Type& type) {
        ir::Node* read = nodes.emplace_back(graph.make_node(ir::kinds::kGetAttr, node->inputs));
        read->set_attribute("name", node->attribute("name").to_string() + std::string(suffix));
        return graph.add_output(read, type);
      };
      const auto constant = [&](const Value& value) {
        return nodes.emplace_back(graph.make_constant(value))->outputs[0];
      };
      node->inputs = {attribute("", TypeKind::Tensor), attribute(kScales, Type::optional(TypeKind::Tensor)),
                      attribute(kFormat, TypeKind::String), constant(found->second->tensor.dtype()),
                      constant(found->second->is_transposed)};
      node->kind = "modelrun::dequantize";
      node->attributes.clear();
    }
    nodes.push_back(node);
  }
  block.nodes = std::move(nodes);
}

void rewrite_functions(Package& package, const std::map<const ir::Node*, const LayerWeight*>& reads) {
  for (auto& [name, function] : package.functions) {
    std::vector<ir::Node*> originals;
    list_nodes(function->graph.body(), originals);
    if (std::ranges::none_of(originals, [&](const ir::Node* node) { return reads.contains(node); })) continue;
    ir::Graph graph = function->graph.clone();
    std::vector<ir::Node*> copies;
    list_nodes(graph.body(), copies);
    std::map<const ir::Node*, const LayerWeight*> own;
    for (size_t index = 0; index < copies.size(); ++index) {
      if (const auto found = reads.find(originals[index]); found != reads.end()) own[copies[index]] = found->second;
    }
    dequantize_reads(graph, graph.body(), own);
    function = std::make_shared<Function>(
        Function{function->schema, std::move(graph), function->symbols, function->input_rules});
  }
}

}  // namespace

std::optional<Use> layer_of(std::string_view name, size_t index) {
  if (name == "aten::embedding") return index == 0 ? std::optional(Use{Kind::Embedding, false}) : std::nullopt;
  if (index != (name == "aten::addmm" ? 2 : 1)) return std::nullopt;
  if (name == "aten::linear") return Use{Kind::Product, false};
  if (name == "aten::mm" || name == "aten::matmul" || name == "aten::addmm") return Use{Kind::Product, true};
  if (name.starts_with("aten::conv_transpose")) return Use{Kind::TransposedConvolution, false};
  constexpr std::string_view kConvolutions[] = {"aten::conv1d",      "aten::conv2d",       "aten::conv3d",
                                                "aten::convolution", "aten::_convolution", "aten::_convolution_mode"};
  return std::ranges::count(kConvolutions, name) > 0 ? std::optional(Use{Kind::Convolution, false}) : std::nullopt;
}

std::vector<LayerWeight> find_layer_weights(const Package& package) { return Finder(package).weights(); }

void store_weights(Package& package, const std::map<size_t, StoredForm>& forms) {
  const std::vector<LayerWeight> weights = find_layer_weights(package);
  // The keys of `reads` point into these.
  const auto functions = package.functions;
  std::map<const ir::Node*, const LayerWeight*> reads;
  Widener widener;
  for (const auto& [index, form] : forms) {
    const LayerWeight& weight = weights.at(index);
    for (const ir::Node* read : weight.reads) reads[read] = &weight;
    // The parameters' dtype is taken for the module's.
    const bool is_alike = !form.scales.defined() || form.scales.dtype() == weight.tensor.dtype();
    for (const auto& [module, slot] : weight.slots) {
      widener.add(*module->type, slot, is_alike ? Class::Role::Parameter : Class::Role::Plain);
    }
  }
  widener.apply(package);
  rewrite_functions(package, reads);
  for (const auto& [index, form] : forms) {
    for (const auto& [module, slot] : weights[index].slots) {
      const Ref<Object> made = widener.widened(*module);
      const std::string& name = made->type->attributes[slot].name;
      made->attribute(name + std::string(kFormat)) = form.format;
      if (!form.scales.defined()) continue;
      made->slots[slot] = form.values;
      made->attribute(name + std::string(kScales)) = form.scales;
    }
  }
}

}  // namespace modelrun::python
