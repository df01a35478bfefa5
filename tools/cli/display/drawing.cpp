#include "display/drawing.h"

#include <modelrun/files.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>

#include "display/text.h"
#include "io/nesting.h"

namespace modelrun::cli {
namespace {

std::string shortened(const std::string& text) {
  constexpr size_t kMaxLength = 60;
  return text.size() <= kMaxLength ? text : text.substr(0, kMaxLength) + "...";
}

/// Graphviz gives meaning to backslashes and to HTML entities, even inside quotes.
std::string label(const std::vector<std::string>& lines) {
  std::vector<std::string> escaped;
  for (const std::string& line : lines) {
    std::string& text = escaped.emplace_back();
    for (const char character : printable(shortened(line))) {
      if (character == '"' || character == '\\') text += '\\';
      text += character;
      if (character == '&') text += "amp;";
    }
  }
  return fmt::format("label=\"{}\"", join(escaped, "\\n"));
}

class DotWriter {
 public:
  explicit DotWriter(const ir::Graph& graph) : sources_(graph.variable_count()) {
    text_ = "digraph model {\nnode [shape=box, style=rounded, fontname=\"sans-serif\", fontsize=10];\n";
    std::span<ir::Variable* const> parameters = graph.body().parameters;
    sources_[parameters.front()->id].text = "self";
    write_block(graph.body(), parameters.subspan(1));
    connect(graph.body().results, add_box({"return"}, "ellipse"));
    text_ += edges_ + "}\n";
  }

  const std::string& text() const { return text_; }

 private:
  /// The box that a variable comes from, or else the text that stands for it.
  struct Source {
    std::optional<size_t> box;
    std::string text;
  };

  size_t add_box(const std::vector<std::string>& lines, std::string_view shape) {
    text_ += fmt::format("n{} [{}, shape={}];\n", box_count_, label(lines), shape);
    return box_count_++;
  }

  void connect(const std::vector<ir::Variable*>& variables, size_t target) {
    for (const ir::Variable* variable : variables) {
      if (const auto& box = sources_[variable->id].box) edges_ += fmt::format("n{} -> n{};\n", *box, target);
    }
  }

  void write_block(const ir::Block& block, std::span<ir::Variable* const> parameters) {
    for (const ir::Variable* parameter : parameters) {
      sources_[parameter->id].box = add_box({parameter->name, parameter->type.python_str()}, "ellipse");
    }
    for (const ir::Node* node : block.nodes) {
      if (!fold_into_text(*node)) write_node(*node);
    }
  }

  bool fold_into_text(const ir::Node& node) {
    std::string text;
    if (node.kind == ir::kinds::kConstant) {
      const std::optional<Value> value = ir::constant_value(*node.outputs[0]);
      text = value ? value->repr() : "constant";
    } else if (node.kind == ir::kinds::kGetAttr && !sources_[node.inputs[0]->id].box) {
      const std::string& owner = sources_[node.inputs[0]->id].text;
      text = (owner == "self" ? "" : owner + ".") + name_of(node.attribute("name"));
    } else if (node.kind == "prim::ListConstruct" && node.outputs.size() == 1) {
      std::vector<std::string> items;
      for (const ir::Variable* input : node.inputs) {
        if (sources_[input->id].box) return false;
        items.push_back(sources_[input->id].text);
      }
      text = "[" + join(items) + "]";
    } else {
      return false;
    }
    sources_[node.outputs[0]->id].text = shortened(text);
    return true;
  }

  void write_node(const ir::Node& node) {
    std::vector<std::string> lines = {node.kind};
    if (const NodeAttribute* name = node.find_attribute("name")) lines[0] += " " + name_of(name->value);
    if (node.location && !node.location->scope.empty()) lines.push_back(node.location->scope);
    std::vector<std::string> folded;
    for (const ir::Variable* input : node.inputs) {
      if (!sources_[input->id].box) folded.push_back(sources_[input->id].text);
    }
    if (!folded.empty()) lines.push_back(join(folded));

    const size_t box = add_box(lines, node.blocks.empty() ? "box" : "diamond");
    connect(node.inputs, box);
    for (size_t index = 0; index < node.blocks.size(); ++index) {
      const char* title = node.kind != ir::kinds::kIf ? "body" : index == 0 ? "then" : "else";
      text_ += fmt::format("subgraph cluster_{}_{} {{\nlabel=\"{}\";\n", box, index, title);
      write_block(*node.blocks[index], node.blocks[index]->parameters);
      text_ += "}\n";
      connect(node.blocks[index]->results, box);
    }
    for (const ir::Variable* output : node.outputs) sources_[output->id].box = box;
  }

  std::vector<Source> sources_;
  size_t box_count_ = 0;
  std::string text_;
  /// Kept for the end, because an edge inside a cluster would pull both its boxes in.
  std::string edges_;
};

using File = std::unique_ptr<FILE, int (*)(FILE*)>;

File temporary_file(std::string_view contents) {
  File file(std::tmpfile(), std::fclose);
  if (file == nullptr || std::fwrite(contents.data(), 1, contents.size(), file.get()) != contents.size() ||
      std::fseek(file.get(), 0, SEEK_SET) != 0) {
    fail("cannot write a temporary file: {}", std::strerror(errno));
  }
  return file;
}

std::string run_graphviz(const std::string& dot, const std::string& format) {
  const File input = temporary_file(dot);
  const File output = temporary_file("");
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, fileno(input.get()), STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, fileno(output.get()), STDOUT_FILENO);
  std::string program = "dot";
  std::string flag = "-T" + format;
  char* const arguments[] = {program.data(), flag.data(), nullptr};
  pid_t child = 0;
  const int error = posix_spawnp(&child, program.c_str(), &actions, nullptr, arguments, environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) fail("cannot run Graphviz's dot: {}; install Graphviz, or write a .dot file", std::strerror(error));
  int status = 0;
  if (waitpid(child, &status, 0) != child || status != 0) fail("Graphviz could not draw the graph as '{}'", format);
  return read_text(fmt::format("/dev/fd/{}", fileno(output.get())));
}

}  // namespace

std::string to_dot(const ir::Graph& graph) { return DotWriter(graph).text(); }

void draw(const std::string& dot, const std::string& path) {
  const std::string extension = std::filesystem::path(path).extension();
  if (extension.size() < 2) fail("'{}' has no ending, such as .svg, to say its format", path);
  write_file(path, extension == ".dot" || extension == ".gv" ? dot : run_graphviz(dot, extension.substr(1)));
}

}  // namespace modelrun::cli
