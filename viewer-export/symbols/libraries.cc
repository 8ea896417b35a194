#include "viewer-export/symbols/libraries.h"

#include <algorithm>
#include <initializer_list>
#include <optional>

#include "viewer-export/symbols/python_packages.h"

namespace gpuprof {
namespace {

std::string_view FileName(std::string_view path) { return path.substr(path.rfind('/') + 1); }

std::string_view Before(std::string_view text, std::string_view any_of) {
  return text.substr(0, text.find_first_of(any_of));
}

// What follows the last `part` of `path`.
std::optional<std::string_view> After(std::string_view path, std::string_view part) {
  const size_t found = path.rfind(part);
  if (found == std::string_view::npos) return std::nullopt;
  return path.substr(found + part.size());
}

// A wheel keeps the libraries that it bundles in "NAME.libs".
std::optional<CodeLibrary> PackageOf(std::string_view path) {
  const auto inside = PathInPackages(path);
  if (!inside) return std::nullopt;
  const std::string_view name = Before(*inside, "/.");
  // NVIDIA's wheels only deliver shared libraries, under one folder.
  if (name.empty() || name == "nvidia") return std::nullopt;
  return CodeLibrary{Name(name == "jaxlib" || name == "jax_plugins" ? "jax" : name),
                     CodeLibrary::Kind::kPackage};
}

}  // namespace

CodeLibrary LibraryOfBinary(std::string_view path) {
  const std::string_view name = Before(FileName(path), ".");
  const auto is_one_of = [&](std::initializer_list<std::string_view> names) {
    return std::ranges::count(names, Before(name, "-")) != 0;
  };
  if (is_one_of({"libc", "libm", "libmvec", "libpthread", "libdl", "librt", "ld", "libstdc++",
                 "libc++", "libgcc_s"})) {
    return {Name(Before(name, "-")), CodeLibrary::Kind::kSystem};
  }
  if (is_one_of({"python", "python3", "libpython3"}) || After(path, "/lib-dynload/")) {
    return {Name("Python"), CodeLibrary::Kind::kPython};
  }
  return PackageOf(path).value_or(CodeLibrary{Name(name), CodeLibrary::Kind::kBinary});
}

CodeLibrary LibraryOfScript(std::string_view path) {
  if (const auto package = PackageOf(path)) return *package;
  std::string_view module = "Python";
  if (path.starts_with("<frozen ")) {
    module = Before(path.substr(path.find(' ') + 1), ".>");
  } else if (const auto version = After(path, "/python3"); version && After(*version, "/")) {
    module = Before(version->substr(version->find('/') + 1), "/.");
  }
  return {Name(module), CodeLibrary::Kind::kPython};
}

}  // namespace gpuprof
