#include <modelrun/module.h>

#include <istream>

#include "backends/parallel_for.h"
#include "core/base/check.h"
#include "format/package.h"
#include "loader/link_check.h"
#include "loader/torchscript/reader.h"
#include "runtime/module/instance.h"
#include "runtime/vm/failure.h"

namespace modelrun {
namespace {

constexpr std::string_view kLoadFromMemory = "load the model from memory";

Package read_model(format::InputFile input) {
  format::ModelFile file(std::move(input));
  const std::unique_ptr<torchscript::Archive> scripted = torchscript::open_archive(file);
  if (!scripted) return format::read_package(file);
  Package package = torchscript::read_package(*scripted);
  package.file = file.package_file();
  return package;
}

std::string read_to_end(std::istream& stream) {
  return format::naming_task("read the model's stream", [&] {
    MODELRUN_CHECK(stream, "it is not open, or has failed");
    constexpr size_t kChunkBytes = size_t{1} << 16U;
    std::string contents;
    std::string chunk(kChunkBytes, '\0');
    // Through the buffer, since meeting the end is no failure, even for a stream that throws on one.
    while (const std::streamsize count = stream.rdbuf()->sgetn(chunk.data(), kChunkBytes))
      contents.append(chunk, 0, count);
    return contents;
  });
}

}  // namespace

Package read_package(const std::filesystem::path& path) {
  return format::naming_file("load", path, [&] { return read_model(format::InputFile(path)); });
}

Package read_package(std::span<const std::byte> contents) {
  return format::naming_task(kLoadFromMemory, [&] { return read_model(format::InputFile(contents)); });
}

Package read_package(std::istream& stream) { return read_package(format::bytes_of(read_to_end(stream))); }

Module load(const std::filesystem::path& path, const LoadOptions& options) {
  return translate_exceptions([&] {
    Package package = read_package(path);
    return format::naming_file("load", path, [&] { return load(std::move(package), options); });
  });
}

Module load(std::span<const std::byte> contents, const LoadOptions& options) {
  Package package = translate_exceptions([&] { return read_package(contents); });
  return format::naming_task(kLoadFromMemory, [&] { return load(std::move(package), options); });
}

Module load(std::istream& stream, const LoadOptions& options) {
  return load(format::bytes_of(read_to_end(stream)), options);
}

Module load(Package package, const LoadOptions& options) {
  check_thread_count(options.threads);
  return translate_exceptions([&] {
    verify_package(package);
    check_operators(package);
    const Ref<Object> root = package.root;
    return Module(std::make_shared<Instance>(std::move(package), options), root);
  });
}

}  // namespace modelrun
