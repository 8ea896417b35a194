#include "viewer-export/symbols/dwarf_index.h"

#include <dwarf.h>

#include <algorithm>
#include <filesystem>
#include <optional>
#include <string>

#include "viewer-export/symbols/demangle.h"

namespace gpuprof {
namespace {

// Real programs stay far below this; a damaged file may hold a cycle.
constexpr size_t kMaxNesting = 256;

const char* TextOf(Dwarf_Die& die, unsigned name) {
  Dwarf_Attribute attribute;
  return dwarf_formstring(dwarf_attr_integrate(&die, name, &attribute));
}

uint64_t NumberOf(Dwarf_Die& die, unsigned name) {
  Dwarf_Attribute attribute;
  Dwarf_Word number = 0;
  dwarf_formudata(dwarf_attr(&die, name, &attribute), &number);
  return number;
}

bool IsNamedScope(int tag) {
  return tag == DW_TAG_namespace || tag == DW_TAG_class_type || tag == DW_TAG_structure_type ||
         tag == DW_TAG_union_type || tag == DW_TAG_module;
}

// The entry that sits in the function's namespace or class.
Dwarf_Die DeclarationOf(Dwarf_Die die) {
  for (size_t step = 0; step < kMaxNesting; ++step) {
    Dwarf_Attribute attribute;
    Dwarf_Die next;
    if (dwarf_formref_die(dwarf_attr(&die, DW_AT_abstract_origin, &attribute), &next) == nullptr &&
        dwarf_formref_die(dwarf_attr(&die, DW_AT_specification, &attribute), &next) == nullptr) {
      break;
    }
    die = next;
  }
  return die;
}

Name FileName(Dwarf_Die& unit, const char* path) {
  if (path == nullptr) return {};
  const char* folder = TextOf(unit, DW_AT_comp_dir);
  return Name(
      (std::filesystem::path(folder == nullptr ? "" : folder) / path).lexically_normal().native());
}

Name CallFile(Dwarf_Die& inlined) {
  Dwarf_Die unit;
  Dwarf_Files* files = nullptr;
  if (dwarf_diecu(&inlined, &unit, nullptr, nullptr) == nullptr ||
      dwarf_getsrcfiles(&unit, &files, nullptr) != 0) {
    return {};
  }
  return FileName(unit, dwarf_filesrc(files, NumberOf(inlined, DW_AT_call_file), nullptr, nullptr));
}

// The call inlined directly into `scope` that holds `address`.
std::optional<Dwarf_Die> InlinedAt(Dwarf_Die scope, uint64_t address, size_t depth = 0) {
  Dwarf_Die child;
  if (depth > kMaxNesting || dwarf_child(&scope, &child) != 0) return std::nullopt;
  do {
    const int tag = dwarf_tag(&child);
    if (tag == DW_TAG_inlined_subroutine && dwarf_haspc(&child, address) > 0) return child;
    // A block with no addresses of its own may still hold calls.
    if (tag == DW_TAG_lexical_block &&
        (dwarf_haspc(&child, address) > 0 ||
         (dwarf_hasattr(&child, DW_AT_low_pc) == 0 && dwarf_hasattr(&child, DW_AT_ranges) == 0))) {
      if (auto inlined = InlinedAt(child, address, depth + 1)) return inlined;
    }
  } while (dwarf_siblingof(&child, &child) == 0);
  return std::nullopt;
}

}  // namespace

DwarfIndex::DwarfIndex(Dwarf* dwarf) {
  Dwarf_Die die;
  for (Dwarf_CU* unit = nullptr;
       dwarf_get_units(dwarf, unit, &unit, nullptr, nullptr, &die, nullptr) == 0;) {
    if (die.addr != nullptr) AddSpans(die, unit_spans_);
  }
  std::ranges::sort(unit_spans_, {}, &Span::start);
}

void DwarfIndex::AddSpans(Dwarf_Die die, Spans& spans) {
  Dwarf_Addr base = 0, start = 0, end = 0;
  for (ptrdiff_t next = 0; (next = dwarf_ranges(&die, next, &base, &start, &end)) > 0;) {
    // Linkers leave the code that they discard at 0 or 1.
    if (start > 1 && start < end) spans.push_back({start, end, die});
  }
}

const DwarfIndex::Span* DwarfIndex::Find(const Spans& spans, uint64_t address) {
  const auto after = std::ranges::upper_bound(spans, address, {}, &Span::start);
  return after != spans.begin() && address < after[-1].end ? &after[-1] : nullptr;
}

void DwarfIndex::IndexChildren(Dwarf_Die parent, size_t depth, Unit& unit) {
  Dwarf_Die child;
  if (depth > kMaxNesting || dwarf_child(&parent, &child) != 0) return;
  const bool parent_is_named = IsNamedScope(dwarf_tag(&parent));
  do {
    const int tag = dwarf_tag(&child);
    const bool is_function = tag == DW_TAG_subprogram;
    if (!is_function && !IsNamedScope(tag) && tag != DW_TAG_lexical_block) continue;
    // A linkage name spells out the scopes by itself.
    if (parent_is_named && dwarf_hasattr(&child, DW_AT_linkage_name) == 0) {
      unit.parents.emplace(child.addr, parent);
    }
    if (is_function && dwarf_hasattr(&child, DW_AT_declaration) != 0) continue;
    if (is_function) AddSpans(child, unit.functions);
    IndexChildren(child, depth + 1, unit);
  } while (dwarf_siblingof(&child, &child) == 0);
}

DwarfIndex::Unit& DwarfIndex::UnitOf(Dwarf_Die die) {
  const auto [found, is_new] = units_.try_emplace(die.cu);
  Unit& unit = found->second;
  Dwarf_Die root, split;
  uint8_t type = 0;
  if (is_new &&
      dwarf_cu_info(die.cu, nullptr, &type, &root, &split, nullptr, nullptr, nullptr) == 0) {
    IndexChildren(type == DW_UT_skeleton && split.addr != nullptr ? split : root, 0, unit);
    std::ranges::sort(unit.functions, {}, &Span::start);
  }
  return unit;
}

Name DwarfIndex::FunctionName(Dwarf_Die die) {
  Dwarf_Die scope = DeclarationOf(die);
  Name& known = names_[scope.addr];
  if (!known.Empty()) return known;
  for (const unsigned attribute : {DW_AT_linkage_name, DW_AT_MIPS_linkage_name}) {
    const char* symbol = TextOf(die, attribute);
    if (symbol != nullptr && std::string_view(symbol).starts_with("_Z")) {
      return known = Name(PlainFunctionName(symbol));
    }
  }
  const char* own_name = TextOf(die, DW_AT_name);
  if (own_name == nullptr) return {};
  std::string name = own_name;
  const auto& parents = UnitOf(scope).parents;
  for (auto parent = parents.find(scope.addr); parent != parents.end();
       parent = parents.find(scope.addr)) {
    scope = parent->second;
    const char* part = dwarf_diename(&scope);
    if (part == nullptr) {
      part = dwarf_tag(&scope) == DW_TAG_namespace ? "(anonymous namespace)" : "{unnamed}";
    }
    name.insert(0, std::string(part) + "::");
  }
  return known = Name(name);
}

SourceFrames DwarfIndex::Lookup(uint64_t address) {
  const Span* unit_span = Find(unit_spans_, address);
  if (unit_span == nullptr) return {};
  Dwarf_Die unit = unit_span->die;

  SourceFrames frames(1);
  if (const Span* function = Find(UnitOf(unit).functions, address)) {
    frames[0].function = FunctionName(function->die);
    for (auto inlined = InlinedAt(function->die, address); inlined;
         inlined = InlinedAt(*inlined, address)) {
      frames.back().file = CallFile(*inlined);
      frames.back().line = NumberOf(*inlined, DW_AT_call_line);
      if (frames.size() == kMaxInlineDepth) return frames;
      const Name name = FunctionName(*inlined);
      frames.push_back({name.Empty() ? Name("[inlined]") : name});
    }
  }
  Dwarf_Line* line = dwarf_getsrc_die(&unit, address);
  int number = 0;
  if (line != nullptr && dwarf_lineno(line, &number) == 0 && number > 0) {
    frames.back().file = FileName(unit, dwarf_linesrc(line, nullptr, nullptr));
    frames.back().line = number;
  }
  return frames;
}

}  // namespace gpuprof
