#include <gmock/gmock.h>
#include <modelrun/containers.h>
#include <modelrun/error.h>
#include <modelrun/schema.h>

namespace modelrun {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

TEST(TypeSyntax, PrintsWhatItRead) {
  for (const char* text : {"int?",
                           "float[]",
                           "Tensor?[]?",
                           "str",
                           "()",
                           "(int)",
                           "(int, (str, Device)[])",
                           "Dict(str, Scalar[])",
                           "Union(int, NoneType)",
                           "Long()",
                           "Float",
                           "Float(*, *, *)",
                           "Double(4, 4, 5)",
                           "Float(4:5, 5:1)",
                           "Half(2, strides=[1], requires_grad=0, device=cuda:1)",
                           "__torch__.a.B",
                           R"("odd name")",
                           "Enum<__torch__.C>",
                           "NamedTuple(a : int, b : Tensor)",
                           R"(m.Point(λ : int, "a b" : t1))"}) {
    EXPECT_EQ(Type::parse(text).str(), text);
  }
  EXPECT_EQ(Type::parse("string").str(), "str");
  EXPECT_EQ(Type::parse("Dict[str, List[Optional[int]]]").python_str(), "Dict[str, List[Optional[int]]]");
}

TEST(TypeSyntax, RefusesWithAPosition) {
  const std::pair<std::string, const char*> cases[] = {
      {"Float(4:5, 5)", "column 6: strides must be given for every dimension"},
      {"Float(4, 5, strides=[1])", "strides must be given for every dimension"},
      {"Float(4!, 5)", "column 8: expected ')' but found \"!\""},
      {"Float(-1)", "not negative"},
      {"Tesnor", "unknown type \"Tesnor\""},
      {"Dict(int)", "takes 2"},
      {std::string(100000, '('), "nested over 256 deep"},
  };
  for (const auto& each : cases) {
    EXPECT_THAT([&] { Type::parse(each.first); }, ThrowsMessage<Error>(HasSubstr(each.second)));
  }
}

TEST(Types, SubtypesAndValues) {
  const auto is_subtype = [](const char* a, const char* b) { return Type::parse(a).is_subtype_of(Type::parse(b)); };
  EXPECT_TRUE(is_subtype("Float(2)[]", "Tensor?[]"));
  EXPECT_TRUE(is_subtype("int?", "Union(Scalar, NoneType)"));
  EXPECT_FALSE(is_subtype("int?", "int"));
  EXPECT_FALSE(is_subtype("int", "float"));
  EXPECT_FALSE(is_subtype("a.B", "a.C"));

  const Value list = Value::list({1, Value()});
  EXPECT_EQ(Type::of(list).str(), "int?[]");
  EXPECT_TRUE(Type::parse("Scalar?[]").accepts(list));
  EXPECT_FALSE(Type::parse("int[]").accepts(list));
  list.to_list().items = {list, list};
  EXPECT_EQ(Type::of(list).kind(), TypeKind::List);
  list.to_list().items.clear();
}

TEST(Schemas, PrintWhatTheyRead) {
  for (const char* text : {
           "aten::add.Tensor(Tensor self, Tensor other, *, Scalar alpha=1) -> Tensor",
           "custom::op(Tensor, float, int) -> Tensor[]",
           "a::b(Tensor(a -> *) self, int[2] stride=1, int[1]? dim=None, str s=\"a\\n\") -> (Tensor(a)[] x, int y)",
           "a::b(t[](a!) self, ...) -> ...",
           "a::b() -> ((str, t)[])",
           "forward(m.Foo self, Tensor λ, (int, str) p=(1, \"a\"), Dict(str, float) d={\"k\": 0.25}) -> ()",
       }) {
    EXPECT_EQ(Schema::parse(text).str(), text);
  }
}

TEST(Schemas, AByteOrderMarkAfterTheStartIsNoPartOfAName) {
  EXPECT_EQ(Schema::parse("\r\xEF\xBB\xBFn::op() -> ()").name, "n::op");
}

TEST(Schemas, DefaultsTakeTheirType) {
  const Schema schema = Schema::parse("a::b(float x=1, int[2] y=3, ScalarType? z=long, Tensor(a!) w) -> ()");
  EXPECT_EQ(schema.arguments[0].default_value->repr(), "1.0");
  EXPECT_EQ(schema.arguments[1].default_value->repr(), "[3, 3]");
  EXPECT_EQ(schema.arguments[2].default_value->to_dtype(), DType::Int64);
  EXPECT_TRUE(schema.arguments[3].is_written());
  EXPECT_THAT([] { Schema::parse("a::b(int x=0.5) -> ()"); }, ThrowsMessage<Error>(HasSubstr("not of type int")));
}

}  // namespace
}  // namespace modelrun
