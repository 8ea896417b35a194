// Tells the files of installed Python packages from others.
#pragma once

#include <optional>
#include <string_view>

namespace gpuprof {

// The part of `path` below the folder into which its package was installed, if it is in one. That
// is site-packages, or a folder on this machine that has pip's record of the package, as after
// `pip install --target`. Any thread may ask.
std::optional<std::string_view> PathInPackages(std::string_view path);

}  // namespace gpuprof
