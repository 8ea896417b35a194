#include "inject/unwind/step_rule.h"

#include <libunwind.h>

#include <optional>
#include <utility>

// libunwind exports this for unwinders of other address spaces, but declares it in no header.
extern "C" int UNW_OBJ(dwarf_search_unwind_table)(unw_addr_space_t, unw_word_t, unw_dyn_info_t*,
                                                  unw_proc_info_t*, int, void*);

namespace gpuprof {
namespace {

// A symbol is a tag that no address has, a number, and a biased offset to which arithmetic applies.
// Numbers below kFirstLoad are registers; the others are the results of loads.
constexpr uint64_t kSymbolTag = 0x5B;
constexpr uint64_t kOffsetBias = uint64_t{1} << 39;
constexpr unsigned kFirstLoad = 128;

constexpr uint64_t Symbol(uint64_t number) { return kSymbolTag << 56 | number << 40 | kOffsetBias; }
constexpr bool IsSymbol(uint64_t value) { return value >> 56 == kSymbolTag; }
constexpr unsigned NumberOf(uint64_t symbol) { return symbol >> 40 & 0xFFFF; }
constexpr int64_t OffsetOf(uint64_t symbol) { return symbol - Symbol(NumberOf(symbol)); }

struct ImaginaryFrame {
  uint64_t address;
  const Module& module;
  MemoryProbe& probe;
  bool has_unwind_info = false;
  uint64_t load_addresses[16];
  unsigned loads = 0;

  // Stands in for libunwind's memory pools, which take a lock.
  struct Block {
    alignas(16) char bytes[1024];
    bool used = false;
  } blocks[4];
};

constinit unw_addr_space_t address_space = nullptr;
GPROF_THREAD_LOCAL ImaginaryFrame* current_frame = nullptr;

int FindProcedure(unw_addr_space_t space, unw_word_t address, unw_proc_info_t* procedure,
                  int need_unwind_info, void* argument) {
  auto& frame = *static_cast<ImaginaryFrame*>(argument);
  // The form of .eh_frame_hdr that every linker writes: 32-bit fields and a sorted table.
  struct {
    uint8_t version, frame_encoding, count_encoding, table_encoding;
    int32_t frame;
    uint32_t count;
  } header;
  constexpr uint8_t kUnsigned32 = 0x03, kSigned32 = 0x0B, kRelativeToHeader = 0x30;
  const uint64_t start = frame.module.eh_frame_header;
  if (!frame.probe.Read(start, header) || header.version != 1 ||
      (header.frame_encoding & 0x07) != kUnsigned32 || header.count_encoding != kUnsigned32 ||
      header.table_encoding != (kRelativeToHeader | kSigned32)) {
    return -UNW_EINVAL;
  }
  unw_dyn_info_t table{};
  table.format = UNW_INFO_FORMAT_REMOTE_TABLE;
  table.start_ip = frame.module.code_start;
  table.end_ip = frame.module.code_end;
  table.u.rti.segbase = start;
  table.u.rti.table_data = start + sizeof header;
  table.u.rti.table_len = header.count;
  const int result = UNW_OBJ(dwarf_search_unwind_table)(space, address, &table, procedure,
                                                        need_unwind_info, argument);
  frame.has_unwind_info = result >= 0;
  // On UNW_ENOINFO libunwind would start guessing, which symbols cannot support.
  return result < 0 ? -UNW_EINVAL : result;
}

int AccessMemory(unw_addr_space_t, unw_word_t address, unw_word_t* value, int write,
                 void* argument) {
  auto& frame = *static_cast<ImaginaryFrame*>(argument);
  if (write != 0) return -UNW_EINVAL;
  if (!IsSymbol(address)) return frame.probe.Read(address, *value) ? 0 : -UNW_EINVAL;
  unsigned load = 0;
  while (load < frame.loads && frame.load_addresses[load] != address) ++load;
  if (load == std::size(frame.load_addresses)) return -UNW_EINVAL;
  if (load == frame.loads) frame.load_addresses[frame.loads++] = address;
  *value = Symbol(kFirstLoad + load);
  return 0;
}

int AccessRegister(unw_addr_space_t, unw_regnum_t number, unw_word_t* value, int write,
                   void* argument) {
  if (write != 0 || number < 0 || number > arch::kProgramCounter) return -UNW_EBADREG;
  const bool is_pc = number == arch::kProgramCounter;
  *value = is_pc ? static_cast<ImaginaryFrame*>(argument)->address : Symbol(number);
  return 0;
}

// `anchor` is the number of the load that the rule's anchor stands for, or 0.
std::optional<Formula> FormulaFor(uint64_t value, const ImaginaryFrame& frame, unsigned anchor) {
  bool load = false;
  if (IsSymbol(value) && NumberOf(value) >= kFirstLoad && NumberOf(value) != anchor) {
    if (OffsetOf(value) != 0 || NumberOf(value) - kFirstLoad >= frame.loads) return std::nullopt;
    value = frame.load_addresses[NumberOf(value) - kFirstLoad];
    load = true;
  }
  if (!IsSymbol(value) || !std::in_range<int32_t>(OffsetOf(value))) return std::nullopt;
  const bool anchored = anchor != 0 && NumberOf(value) == anchor;
  if (!anchored && NumberOf(value) > arch::kProgramCounter) return std::nullopt;
  return Formula{static_cast<int32_t>(OffsetOf(value)),
                 anchored ? Formula::kAnchor : static_cast<uint8_t>(NumberOf(value)), load};
}

StepRule Step(ImaginaryFrame& frame) {
  unw_cursor_t cursor;
  if (unw_init_remote(&cursor, address_space, &frame) != 0) return {};
  const int result = unw_step(&cursor);
  if (result < 0 || !frame.has_unwind_info) return {};
  if (result == 0) return {.kind = StepRule::kOutermost};

  unw_word_t sp = 0, fp = 0, pc = 0;
  if (unw_get_reg(&cursor, UNW_REG_SP, &sp) != 0 || unw_get_reg(&cursor, UNW_REG_IP, &pc) != 0 ||
      unw_get_reg(&cursor, arch::kFramePointer, &fp) != 0 || !IsSymbol(sp)) {
    return {};
  }
  const unsigned anchor = NumberOf(sp) >= kFirstLoad ? NumberOf(sp) : 0;
  const auto anchor_formula = anchor != 0 ? FormulaFor(Symbol(anchor), frame, 0) : Formula{};
  const auto sp_formula = FormulaFor(sp, frame, anchor);
  const auto fp_formula = FormulaFor(fp, frame, anchor);
  const auto pc_formula = FormulaFor(pc, frame, anchor);
  if (!anchor_formula || !sp_formula || !fp_formula || !pc_formula) return {};
  return {.kind = unw_is_signal_frame(&cursor) > 0 ? StepRule::kSignal : StepRule::kCall,
          .has_anchor = anchor != 0,
          .anchor = *anchor_formula,
          .sp = *sp_formula,
          .fp = *fp_formula,
          .pc = *pc_formula};
}

}  // namespace

void StartStepRules() {
  unw_accessors_t accessors{};
  accessors.find_proc_info = FindProcedure;
  accessors.put_unwind_info = [](unw_addr_space_t, unw_proc_info_t*, void*) {};
  accessors.get_dyn_info_list_addr = [](unw_addr_space_t, unw_word_t*, void*) {
    return -UNW_ENOINFO;
  };
  accessors.access_mem = AccessMemory;
  accessors.access_reg = AccessRegister;
  address_space = unw_create_addr_space(&accessors, 0);
  // libunwind's own cache takes a lock. This call also runs its one-time set-up, which takes one.
  if (address_space != nullptr) unw_set_caching_policy(address_space, UNW_CACHE_NONE);
}

StepRule DeriveStepRule(uint64_t address, const Module& module, MemoryProbe& probe) {
  if (address_space == nullptr) return {};
  ImaginaryFrame frame{address, module, probe};
  // A sample may have interrupted this function.
  ImaginaryFrame* const interrupted = std::exchange(current_frame, &frame);
  const StepRule rule = Step(frame);
  current_frame = interrupted;
  return rule;
}

// The linker sends libunwind's calls here: see CMakeLists.txt.
extern "C" {

void* gprof_unwind_allocate(void* /*pool*/) {
  for (auto& block : current_frame->blocks) {
    if (!std::exchange(block.used, true)) return block.bytes;
  }
  return nullptr;
}

void gprof_unwind_free(void* /*pool*/, void* bytes) {
  for (auto& block : current_frame->blocks) {
    if (block.bytes == bytes) block.used = false;
  }
}

// It would keep a pipe for checking addresses, which only its local unwinder uses.
int gprof_unwind_no_pipe(int* /*descriptors*/, int /*flags*/) { return -1; }
}

}  // namespace gpuprof
