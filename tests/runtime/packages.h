#pragma once

#include <gmock/gmock.h>
#include <modelrun/modelrun.h>

/// Expects `statement` to throw a modelrun::Error whose message contains `text`.
#define EXPECT_ERROR(statement, text) \
  EXPECT_THAT([&] { statement; }, ::testing::ThrowsMessage<::modelrun::Error>(::testing::HasSubstr(text)))

namespace modelrun::testing {

struct Member {
  std::string name;
  Tensor value;
  Class::Role role = Class::Role::Parameter;
};

/// A module of the class `test.Net`, from the schema and the text graph of each method.
inline Package package_of(const std::vector<std::pair<std::string, std::string>>& methods,
                          const std::vector<Member>& members = {}) {
  Package package;
  auto type = std::make_shared<Class>(Class{.name = "test.Net"});
  for (const Member& member : members) type->attributes.push_back({member.name, TypeKind::Tensor, member.role});
  for (const auto& [schema, graph] : methods) {
    auto function = std::make_shared<Function>(Function{Schema::parse(schema), ir::parse(graph)});
    type->methods.push_back(function->schema.name);
    package.functions["test.Net." + function->schema.name] = function;
  }
  package.classes.push_back(type);
  package.root = make_ref<Object>(type);
  for (const Member& member : members) package.root->attribute(member.name) = member.value;
  return package;
}

}  // namespace modelrun::testing
