#pragma once

#include <string_view>

namespace gpuprof::html {

// The files of page/ and the libraries as one document, put together by tools/cmake/Page.cmake.
std::string_view PageTemplate();

// Where the data goes in it.
inline constexpr std::string_view kDataMark = "\"the page's data\"";

}  // namespace gpuprof::html
