#include "viewer-export/symbols/communication_kernels.h"

#include <regex.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <memory>

#include "viewer-export/base/error.h"
#include "viewer-export/symbols/demangle.h"
#include "viewer-export/symbols/operation_names.h"

namespace gpuprof {
namespace {

// Each begins a word of the kernel's own name or of its scopes.
constexpr std::string_view kCommunicationWords[] = {
    // Libraries.
    " nccl", " rccl", " msccl", " nvshmem", " rocshmem", " userbuffers", " kuserbuffers",
    " deep ep intranode", " deep ep internode", " quickreduce", " cross device reduce",
    // Collectives.
    " all reduce", " allreduce", " all gather", " allgather", " reduce scatter", " reducescatter",
    " all to all", " alltoall", " all2all"};
// A product that is fused with a collective mostly computes, and Inductor names its kernels after
// the operators beside them.
constexpr std::string_view kComputationWords[] = {" gemm",       " matmul",     " triton poi",
                                                  " triton red", " triton per", " triton tem"};

// "void ns::oneShotAllReduce_v2<float>(int)" gives " ns one shot all reduce v2".
std::string WordsOf(std::string_view function) {
  std::string words = " ";
  int depth = 0;
  unsigned char previous = ' ';
  for (const unsigned char letter : WithoutSignature(function)) {
    depth += (letter == '<') - (letter == '>');
    const bool is_kept = depth == 0 && std::isalnum(letter) != 0;
    const bool ends_word = !is_kept || (std::isupper(letter) != 0 && std::islower(previous) != 0);
    if (ends_word && words.back() != ' ') words += ' ';
    if (is_kept) words += static_cast<char>(std::tolower(letter));
    previous = letter;
  }
  return words;
}

// The standard library's matcher recurses for each character, which a long name would not survive.
class Expression {
 public:
  explicit Expression(const std::string& pattern) {
    // So that a shell's "*name*" means what it was meant to.
    const char* start = pattern.c_str() + (pattern.starts_with('*') ? 1 : 0);
    const int failure = regcomp(&compiled_, start, REG_EXTENDED | REG_NOSUB);
    if (failure == 0) return;
    std::array<char, 128> reason{};
    regerror(failure, &compiled_, reason.data(), reason.size());
    throw Error(reason.data());
  }
  Expression(const Expression&) = delete;
  ~Expression() { regfree(&compiled_); }

  bool IsFoundIn(const std::string& text) const {
    return regexec(&compiled_, text.c_str(), 0, nullptr, 0) == 0;
  }

 private:
  regex_t compiled_{};
};

}  // namespace

KernelPatterns::KernelPatterns(std::span<const std::string> patterns) {
  for (const std::string& pattern : patterns) {
    searches_.emplace_back([expression = std::make_shared<const Expression>(pattern)](
                               const std::string& name) { return expression->IsFoundIn(name); });
  }
}

bool KernelPatterns::AnyIsFoundIn(const std::string& name) const {
  return std::ranges::any_of(searches_, [&](const auto& search) { return search(name); });
}

bool IsCommunicationKernel(const Label& kernel, const KernelPatterns& more) {
  if (IsNcclKernel(kernel.name.View())) return true;
  const std::string name = Demangle(kernel.name.View()), words = WordsOf(name);
  const auto has = [&](std::string_view word) { return words.find(word) != words.npos; };
  return more.AnyIsFoundIn(name) || (std::ranges::any_of(kCommunicationWords, has) &&
                                     std::ranges::none_of(kComputationWords, has));
}

}  // namespace gpuprof
