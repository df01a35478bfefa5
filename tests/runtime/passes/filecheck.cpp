#include "tests/runtime/passes/filecheck.h"

#include <sstream>

#include "runtime/passes/rewriter.h"
#include "runtime/vm/linker.h"

namespace modelrun::testing {
namespace {

/// The first directive that `output` does not satisfy, or nothing.
std::string first_unmet(const std::string& directives, const std::string& output) {
  size_t position = 0;
  std::vector<std::string> forbidden;
  const auto find_forbidden = [&](size_t end) -> std::string {
    for (const std::string& text : std::exchange(forbidden, {})) {
      if (output.find(text, position) < end) return "CHECK-NOT: " + text;
    }
    return "";
  };
  std::istringstream lines(directives);
  for (std::string line; std::getline(lines, line);) {
    const size_t start = line.find("# CHECK");
    if (start == std::string::npos) continue;
    const size_t colon = line.find(": ", start);
    const std::string kind = line.substr(start + 2, colon - start - 2);
    const std::string text = line.substr(colon + 2);
    if (kind == "CHECK-NOT") {
      forbidden.push_back(text);
      continue;
    }
    const bool counts = kind.starts_with("CHECK-COUNT-");
    if (!counts && kind != "CHECK") return "the unknown directive " + kind;
    for (int left = counts ? std::stoi(kind.substr(12)) : 1; left > 0; --left) {
      const size_t found = output.find(text, position);
      if (found == std::string::npos) return line.substr(start);
      if (std::string unmet = find_forbidden(found); !unmet.empty()) return unmet;
      position = found + text.size();
    }
    if (counts && output.find(text, position) != std::string::npos) return line.substr(start);
  }
  return find_forbidden(output.size());
}

}  // namespace

::testing::AssertionResult check_passes(std::initializer_list<Pass> passes, const std::string& text,
                                        const std::map<std::string, Value>& constants) {
  ir::Graph graph = link_graph(ir::parse(text));
  ir::Block& body = graph.body();
  std::erase_if(body.parameters, [&](ir::Variable* input) {
    const auto found = constants.find(input->name);
    if (found != constants.end())
      body.nodes.insert(body.nodes.begin(), redefine_as_constant(graph, input, found->second));
    return found != constants.end();
  });
  PassContext context{.graph = graph};
  for (const Pass pass : passes) {
    pass(context);
    remove_dead_code(context);
  }
  const std::string output = ir::print(graph);
  if (text.find("# CHECK") == std::string::npos)
    return ::testing::AssertionFailure() << "no CHECK lines for\n" << output;
  const std::string unmet = first_unmet(text, output);
  return unmet.empty() ? ::testing::AssertionSuccess()
                       : ::testing::AssertionFailure() << unmet << " fails on\n"
                                                       << output;
}

}  // namespace modelrun::testing
