#pragma once

#include <modelrun/package.h>

#include <mutex>
#include <set>
#include <unordered_map>

namespace modelrun {

/// Whether some node makes a tensor require a gradient, or asks for one.
bool differentiates(const ir::Graph& graph);

class Code;

/// A function of the package, linked.
class Routine {
 public:
  explicit Routine(std::shared_ptr<const Function> function);
  Routine(const Routine&) = delete;
  Routine& operator=(const Routine&) = delete;
  ~Routine();

  const Function& function() const { return *function_; }
  const ir::Graph& graph() const { return graph_; }
  /// The graph lowered with no passes, on first use.
  const Code& code() const;

 private:
  std::shared_ptr<const Function> function_;
  ir::Graph graph_;
  mutable std::once_flag lowered_;
  mutable std::unique_ptr<Code> code_;
};

/// The classes and functions of a verified package. Immutable, and shared by a module and its clones.
class Program : public std::enable_shared_from_this<Program> {
 public:
  explicit Program(const Package& package);

  const Routine& routine(std::string_view qualified_name) const;
  /// Null if the class has no such method.
  const Routine* find_method(const Class& owner, std::string_view name) const;
  const std::map<std::string, Routine, std::less<>>& routines() const { return routines_; }
  const std::shared_ptr<const Class>& find_class(std::string_view name) const;

  /// Class::find_attribute() in constant time.
  std::optional<size_t> find_slot(const Class& owner, std::string_view attribute) const;
  /// Whether some prim::SetAttr assigns the attribute.
  bool is_assigned(const Class& owner, const std::string& attribute) const;

  /// Whether any of its functions does.
  bool differentiates() const { return differentiates_; }

  /// The package without its top module and constants, of which each clone has its own.
  const Package& package() const { return package_; }
  /// Null for a package that did not come from a file.
  const PackageFile* file() const { return package_.file.get(); }

 private:
  struct ClassIndex {
    std::unordered_map<std::string_view, size_t> slots;
    std::unordered_map<std::string_view, const Routine*> methods;
  };

  std::map<std::string, Routine, std::less<>> routines_;
  std::map<std::string, std::shared_ptr<const Class>, std::less<>> classes_;
  std::unordered_map<const Class*, ClassIndex> class_indexes_;
  /// Class and attribute. The class is empty where the program does not say which it is.
  std::set<std::pair<std::string, std::string>> assigned_;
  bool differentiates_ = false;
  Package package_;
};

}  // namespace modelrun
