#include <gmock/gmock.h>
#include <modelrun/containers.h>
#include <modelrun/error.h>
#include <modelrun/ir.h>

#include <random>

namespace modelrun::ir {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

const std::string kProgram = R"ir(graph(%self : __torch__.Net,
      %x.1 : Float(4:5, 5:1),
      %λ : int?):
  %3 : bool = prim::Constant[value=1]()
  %4 : float = prim::Constant[value=1.0000000000000001e-05]() # my model.py:3:8
  %5 : int[] = prim::Constant[value=annotate(List[int], [])]()
  %6 : Long(requires_grad=0, device=cpu) = prim::Constant[value={2}]()
  %7 : complex = prim::Constant[value=1.-infj]()
  %a : Tensor, %b : int = my::op.overload[f=3., s="q\"\n\316\273", is=[1, -2], fs=[0.5], ss=["a"]](%x.1), scope: a.b # m.py:1:0
  %8 : bool = prim::isinstance[types=[int, Tensor[]]](%λ)
   = prim::If(%3)
    block0():
       = prim::SetAttr[name="w"](%self, %a)
      -> ()
  %a : Tensor = prim::Loop(%b, %3, %a)
    block0(%i : int, %c : Tensor):
      %c : Tensor = aten::add(%c, %a, %i)
      -> (%8, %c)
  return (%a, %b)
)ir";

TEST(GraphText, PrintsWhatItRead) {
  const Graph graph = parse(kProgram);
  verify(graph);
  EXPECT_EQ(print(graph), kProgram);
  EXPECT_EQ(print(graph.clone()), kProgram);
}

TEST(GraphText, ReadsLooseText) {
  std::map<std::string, Variable*> names;
  const Graph graph = parse("\xEF\xBB\xBF# note\r\ngraph(%a):\r\n\t%a = x::y(%a) # why\r\n\treturn (%a)", &names);
  EXPECT_EQ(print(graph), "graph(%a : Tensor):\n  %a : Tensor = x::y(%a)\n  return (%a)\n");
  EXPECT_EQ(names.at("a"), graph.body().nodes[0]->outputs[0]);
  EXPECT_EQ(names.at("a"), graph.body().results[0]);
}

TEST(GraphText, AttributesAndConstants) {
  std::map<std::string, Variable*> names;
  const Graph graph = parse(kProgram, &names);
  Node& node = *names.at("b")->producer;
  EXPECT_EQ(node.attribute("f").to_double(), 3);
  EXPECT_EQ(node.attribute("s").to_string(), "q\"\nλ");
  EXPECT_EQ(node.attribute("is").to_shape(), Shape({1, -2}));
  node.set_attribute("f", "text");
  EXPECT_THAT(print(graph), HasSubstr("[f=\"text\", s="));
  EXPECT_TRUE(constant_value(*names.at("3"))->to_bool());
  EXPECT_EQ(constant_value(*names.at("6"))->to_tensor().item<int64_t>(), 2);
  EXPECT_EQ(names.at("4")->producer->location->file, "my model.py");
}

TEST(GraphText, RenamesOnlyWhatWouldBeMisread) {
  Graph graph = parse("graph(%a, %0): %b = x::y(%a) %c = x::y(%b) return (%a, %c)");
  graph.body().nodes[0]->outputs[0]->name = "a";
  graph.body().nodes[1]->outputs[0]->name = "not a name";
  EXPECT_EQ(print(graph),
            "graph(%a.0 : Tensor,\n      %0 : Tensor):\n  %a : Tensor = x::y(%a.0)\n  %1 : Tensor = x::y(%a)\n"
            "  return (%a.0, %1)\n");
}

TEST(GraphText, ElidedTensorsPrintButDoNotRun) {
  for (const std::string value : {"<Tensor>", " 1  2 [ CPUFloatType{2} ]", "[<Tensor>, <Tensor>]"}) {
    const std::string text = "graph():\n  %w : Tensor = prim::Constant[value=" + value + "]()\n  return (%w)\n";
    EXPECT_EQ(print(parse(text)), text);
    EXPECT_THAT([&] { verify(parse(text)); }, ThrowsMessage<Error>(HasSubstr("leaves out the elements")));
  }
}

TEST(GraphText, ErrorsGiveTheLineAndColumn) {
  const std::pair<const char*, const char*> cases[] = {
      {"", "line 1, column 1: expected 'graph' but found the end"},
      {"graph(%λ):\r\n  return (%λ, %y)", "line 2, column 15: %y is not defined"},
      {"graph(%c):\n = prim::If(%c)\n block0():\n %t = a::b()\n -> ()\n return (%t)",
       "line 6, column 10: %t is defined in"},
      {"graph():\n  %a = a::b[s=\"open]()\n return ()", "line 2, column 15: the string has no closing quote"},
      {"graph():\n  %a = a::b[i=9223372036854775808]()", "line 2, column 15: the number is out of range"},
      {"graph():\n  %a = a::b[i=1, i=2]()", "line 2, column 18: the attribute is given twice"},
      {"graph():\n  %a = a::b()\n", "line 3, column 1: expected a node or 'return'"},
  };
  for (const auto& each : cases) {
    EXPECT_THAT([&] { parse(each.first); }, ThrowsMessage<Error>(HasSubstr(each.second)));
  }
}

TEST(GraphText, DamagedTextIsAnErrorOrPrintsStably) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  int accepted = 0;
  for (int round = 0; round < 3000; ++round) {
    std::string text = kProgram;
    text.replace(random() % text.size(), random() % 4, kProgram.substr(random() % kProgram.size(), random() % 4));
    std::string printed;
    try {
      printed = print(parse(text));
    } catch (const Error& error) {
      ASSERT_THAT(error.what(), HasSubstr(", column ")) << text;
      continue;
    }
    ++accepted;
    ASSERT_EQ(print(parse(printed)), printed);
  }
  EXPECT_GT(accepted, 100);
}

TEST(Verifier, RefusesMalformedNodes) {
  const std::pair<std::string, const char*> cases[] = {
      {"%a = prim::If(%c) block0(): -> (%c)", "expected two blocks"},
      {" = prim::If(%c) block0(): -> () block1(): -> (%c)", "expected 0 block result(s) but found 1"},
      {"%a = prim::Loop(%c, %c, %c) block0(%i): -> (%c, %c)", "expected 2 block parameter(s)"},
      {"%a = prim::GetAttr[name=1](%c)", "must be a string"},
      {"%a = prim::CallMethod[name=\"f\"]()", "at least 1 input"},
      {"%a : int = prim::Constant[value=\"s\"]()", "declared as int but holds str"},
      {"%a = prim::Constant[pool=-1]()", "must be an index"},
      {"%a = prim::CreateObject()", "must be a class"},
      {"%a = aten::relu(%c) block0(): -> ()", "expected 0 block(s)"},
  };
  for (const auto& each : cases) {
    const Graph graph = parse("graph(%c): " + each.first + " return ()");
    EXPECT_THAT([&] { verify(graph); }, ThrowsMessage<Error>(HasSubstr(each.second)));
  }
}

TEST(Verifier, RefusesBrokenDefinitions) {
  const auto after = [](void (*damage)(Block&)) {
    Graph graph = parse("graph(%c): %a = x::y(%c) = prim::If(%a) block0(): %b = x::y(%a) -> () return (%a)");
    damage(graph.body());
    return [shared = std::make_shared<Graph>(std::move(graph))] { verify(*shared); };
  };
  EXPECT_THAT(after([](Block& body) { std::swap(body.nodes[0], body.nodes[1]); }),
              ThrowsMessage<Error>(HasSubstr("%a is used before it is defined")));
  EXPECT_THAT(after([](Block& body) { body.results = body.nodes[1]->blocks[0]->nodes[0]->outputs; }),
              ThrowsMessage<Error>(HasSubstr("%b is used outside the block")));
  EXPECT_THAT(after([](Block& body) { body.nodes[1]->blocks[0] = &body; }),
              ThrowsMessage<Error>(HasSubstr("listed twice")));
  EXPECT_THAT(after([](Block& body) { body.parameters.push_back(body.parameters[0]); }),
              ThrowsMessage<Error>(HasSubstr("%c is defined twice")));
}

}  // namespace
}  // namespace modelrun::ir
