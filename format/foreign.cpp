#include "format/foreign.h"

#include <algorithm>

#include "format/limits.h"

namespace modelrun::format {
namespace {

constexpr std::string_view kExportAdvice =
    "export the PyTorch module with modelrun.export(), or save it with torch.export.save() and run modelrun-convert";

std::string not_a_package(std::string_view what, std::string_view advice) {
  return fmt::format("it is {}, not a modelrun package; {}", what, advice);
}

std::string convertible(std::string_view what, const std::filesystem::path& path) {
  const std::string name = path.empty() ? "FILE" : path.string();
  return not_a_package(what, fmt::format("convert it first: modelrun-convert {} -o model.pkg", name));
}

std::string misplaced_arrays() { return not_a_package("a NumPy file", "arrays are a model's inputs"); }

}  // namespace

std::string explain_foreign_file(const InputFile& file) {
  const std::string head = file.head(64);
  if (head.empty()) return "the file is empty";
  if (std::string_view("PK\x03").starts_with(head)) return "the file is truncated";
  if (head.starts_with("\x93NUMPY")) return misplaced_arrays();
  if (head.starts_with("version ") && head.find("git-lfs") != std::string::npos) {
    return not_a_package("a Git LFS pointer", "fetch the real file with `git lfs pull`");
  }
  if (head.starts_with("\x80\x02")) return not_a_package("a pickled checkpoint", kExportAdvice);
  if (head.starts_with("GGUF")) return not_a_package("a GGUF model", kExportAdvice);
  if (head.find("PTMF") == 4) {
    return not_a_package("a FlatBuffer for PyTorch's mobile interpreter, which has no TorchScript in it",
                         "use the file that torch.jit.save() writes");
  }
  // These two formats have no signature.
  if (file.path().extension() == ".onnx") return not_a_package("an ONNX model", kExportAdvice);
  if (file.path().extension() == ".safetensors") return not_a_package("a safetensors checkpoint", kExportAdvice);
  return "it is not a modelrun package; modelrun.export() and modelrun-convert make those";
}

std::string explain_foreign_archive(const std::filesystem::path& path, const ArchiveReader& archive) {
  const auto has = [&](std::string_view ending) {
    return std::ranges::any_of(archive.entries(), [&](const auto& entry) { return entry.name.ends_with(ending); });
  };
  if (has("archive_format") || has("serialized_exported_program.json")) {
    return convertible("a torch.export archive (.pt2)", path);
  }
  if (has("/model.json")) {
    return "it is a TorchScript archive of torch 1.2 or earlier, which later versions no longer read either; load it "
           "in torch 1.13 and save it again";
  }
  if (has("/data.pkl")) return not_a_package("a torch.save() checkpoint", kExportAdvice);
  if (has(".npy")) return misplaced_arrays();
  return fmt::format("it is a zip archive, but not a modelrun package: it has no entry '{}'", kProgramEntry);
}

}  // namespace modelrun::format
