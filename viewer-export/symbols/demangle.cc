#include "viewer-export/symbols/demangle.h"

#include <array>
#include <cctype>
#include <csetjmp>

#include "viewer-export/model/label.h"

#define HAVE_DECL_BASENAME 1
#include <libiberty/demangle.h>

namespace gpuprof {
namespace {

// The demangler needs stack in proportion to the symbol. Its own limit, of 1 KiB, is too low for
// PyTorch's kernels.
constexpr size_t kLongestSymbol = 6 << 10;

// It arrives in pieces, so the demangler can be stopped: 200 bytes can expand to terabytes.
struct Output {
  std::array<char, kMaxNameBytes> text;
  size_t size = 0;
  std::jmp_buf when_full;
};

void Append(const char* piece, size_t size, void* state) {
  auto& output = *static_cast<Output*>(state);
  output.size += std::string_view(piece, size)
                     .copy(output.text.data() + output.size, output.text.size() - output.size);
  if (output.size == output.text.size()) std::longjmp(output.when_full, 1);
}

[[gnu::noinline]] bool DemangleInto(const char* symbol, Output& output) {
  if (setjmp(output.when_full) != 0) return true;
  return cplus_demangle_v3_callback(symbol, DMGL_PARAMS | DMGL_NO_RECURSE_LIMIT, Append, &output) !=
         0;
}

std::string_view WithoutParameters(std::string_view function) {
  const size_t close = function.rfind(')');
  if (close == std::string_view::npos) return function;
  // Only qualifiers can follow the parameters.
  const std::string_view rest = function.substr(close + 1);
  if (rest.find_first_not_of(" &constvolatile") != std::string_view::npos) return function;
  int depth = 0;
  for (size_t i = close; i > 0; --i) {
    depth += (function[i] == ')') - (function[i] == '(');
    if (depth == 0) return function.substr(0, i);
  }
  return function;
}

bool IsOperatorAt(std::string_view name, size_t at) {
  constexpr std::string_view kWord = "operator";
  const size_t after = at + kWord.size();
  return (at == 0 || name[at - 1] == ':' || name[at - 1] == ' ') && after < name.size() &&
         name.substr(at).starts_with(kWord) && name[after] != '_' &&
         std::isalnum(static_cast<unsigned char>(name[after])) == 0;
}

// Only a template's name has a return type, which ends at the last space outside brackets.
std::string_view WithoutReturnType(std::string_view name) {
  if (!name.ends_with('>')) return name;
  size_t start = 0;
  int depth = 0, parentheses = 0;
  for (size_t i = 0; i < name.size() && (depth != 0 || !IsOperatorAt(name, i)); ++i) {
    parentheses += (name[i] == '(') - (name[i] == ')');
    if (parentheses > 0 && (name[i] == '<' || name[i] == '>')) continue;  // Maybe a comparison.
    if (std::string_view("<({[").find(name[i]) != std::string_view::npos) ++depth;
    if (std::string_view(">)}]").find(name[i]) != std::string_view::npos) --depth;
    if (name[i] == ' ' && depth == 0 && !name.substr(i).starts_with(" const::")) start = i + 1;
  }
  return name.substr(start);
}

}  // namespace

std::string Demangle(std::string_view symbol) {
  std::string text(symbol);
  if (!symbol.starts_with("_Z") || symbol.find('\0') != std::string_view::npos) return text;
  if (symbol.size() > kLongestSymbol) return text;
  Output output;
  if (DemangleInto(text.c_str(), output)) text.assign(output.text.data(), output.size);
  return text;
}

std::string_view WithoutSignature(std::string_view function) {
  return WithoutReturnType(WithoutParameters(function));
}

std::string PlainFunctionName(std::string_view symbol) {
  for (const char* suffix : {"@", ".cold", ".isra.", ".part.", ".constprop.", ".lto_priv.",
                             ".llvm.", ".localalias", ".__uniq."}) {
    symbol = symbol.substr(0, symbol.find(suffix, 1));
  }
  if (symbol.starts_with("_Z")) return std::string(WithoutSignature(Demangle(symbol)));
  std::string name(symbol.substr(0, kMaxNameBytes));
  // gfortran has "__module_MOD_procedure". Its own names are in lower case.
  constexpr std::string_view kInModule = "_MOD_";
  const size_t at = name.find(kInModule, 3);
  if (!name.starts_with("__") || at == name.npos) return name;
  return name.replace(at, kInModule.size(), "::").substr(2);
}

}  // namespace gpuprof
