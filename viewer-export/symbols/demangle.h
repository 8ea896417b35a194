#pragma once

#include <string>
#include <string_view>

namespace gpuprof {

// The C++ declaration that `symbol` encodes, cut at the limit on names; or else `symbol` itself.
std::string Demangle(std::string_view symbol);

// A demangled function without its return type, parameters and qualifiers: "ns::f<int>".
std::string_view WithoutSignature(std::string_view function);

// What a frame in `symbol` is called. The parts that a compiler splits off or specialises, such as
// f.cold and f.isra.0, have their function's name.
std::string PlainFunctionName(std::string_view symbol);

}  // namespace gpuprof
