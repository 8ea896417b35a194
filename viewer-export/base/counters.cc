#include "viewer-export/base/counters.h"

#include <algorithm>
#include <cctype>

namespace gpuprof {
namespace {

constexpr std::string_view kDigits = "0123456789";

Name ReplaceNumbers(Name name, bool beside_letters_too) {
  const std::string_view text = name.View();
  const auto is_letter_at = [&](size_t at) {
    return at < text.size() && std::isalpha(static_cast<unsigned char>(text[at])) != 0;
  };
  std::string replaced;
  size_t copied = 0;
  for (size_t start = 0, end = 0; (start = text.find_first_of(kDigits, end)) != text.npos;) {
    end = std::min(text.find_first_not_of(kDigits, start), text.size());
    if (!beside_letters_too && (is_letter_at(start - 1) || is_letter_at(end))) continue;
    replaced.append(text.substr(copied, start - copied)).append("N");
    copied = end;
  }
  return copied == 0 ? name : Name(replaced.append(text.substr(copied)));
}

}  // namespace

Name WithoutCounter(Name name) { return ReplaceNumbers(name, false); }
Name WithoutNumbers(Name name) { return ReplaceNumbers(name, true); }

}  // namespace gpuprof
