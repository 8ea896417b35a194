#pragma once

#include <elfutils/libdw.h>

#include <cstdint>
#include <unordered_map>
#include <vector>

#include "viewer-export/model/source_frame.h"

namespace gpuprof {

// Finds the functions and lines at an address. libdw's own lookups need .debug_aranges, which clang
// omits, and walk a whole unit for each address. This indexes a unit once, when it is first hit.
class DwarfIndex {
 public:
  explicit DwarfIndex(Dwarf* dwarf);

  // Empty if no unit covers `address`. A function that the unit does not name is left unnamed.
  SourceFrames Lookup(uint64_t address);

 private:
  struct Span {
    uint64_t start, end;
    Dwarf_Die die;
  };
  using Spans = std::vector<Span>;
  struct Unit {
    Spans functions;
    // The namespace or class around each scope and function declaration, by their DIEs' addresses.
    std::unordered_map<const void*, Dwarf_Die> parents;
  };

  static void AddSpans(Dwarf_Die die, Spans& spans);
  static const Span* Find(const Spans& spans, uint64_t address);
  static void IndexChildren(Dwarf_Die parent, size_t depth, Unit& unit);
  Unit& UnitOf(Dwarf_Die die);
  Name FunctionName(Dwarf_Die die);

  Spans unit_spans_;
  std::unordered_map<const Dwarf_CU*, Unit> units_;
  std::unordered_map<const void*, Name> names_;
};

}  // namespace gpuprof
