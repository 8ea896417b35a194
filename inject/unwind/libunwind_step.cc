#include "inject/unwind/libunwind_step.h"

#include <libunwind.h>

#include <cstddef>
#include <utility>

#include "collector/format/spool_layout.h"
#include "inject/unwind/unwind_table.h"

// The name that libunwind's sources give to one of their functions.
#define GPROF_LIBUNWIND_INTERNAL(name) UNW_PASTE(UNW_PASTE(UNW_PASTE(_UI, UNW_TARGET), _), name)

// libunwind exports this for the clients of its remote interface, but has it in no public header.
extern "C" int UNW_OBJ(dwarf_search_unwind_table)(unw_addr_space_t, unw_word_t, unw_dyn_info_t*,
                                                  unw_proc_info_t*, int, void*);

namespace gpuprof {
namespace {

// A step allocates a CIE, and a row for each DW_CFA_remember_state. It frees them in reverse order.
struct StepMemory {
  alignas(16) char bytes[4096];
  size_t used = 0;
};
GPROF_THREAD_LOCAL StepMemory* step_memory = nullptr;

constinit unw_addr_space_t address_space = nullptr;

class LibunwindStep {
 public:
  LibunwindStep(uint64_t address, const CodeModule& module, const RegisterPlaces& registers,
                StackReader& stack)
      : address_(address), module_(module), registers_(registers), stack_(stack) {}

  // unw_step would guess where the tables fail, and stops at a frame pointer of 0. These two calls
  // are the rest of what it does.
  bool Run(RegisterPlaces& caller) {
    if (unw_init_remote(&cursor_, address_space, this) != 0) return false;
    unw_reg_states_iterate(&cursor_, ApplyRow, this);
    unw_word_t pc = 0, sp = 0;
    if (phase_ != kApplied || unw_get_reg(&cursor_, UNW_REG_IP, &pc) != 0 ||
        unw_get_reg(&cursor_, arch::kStackPointer, &sp) != 0) {
      return false;
    }
    phase_ = kLocating;
    for (int number = 0; number < arch::kProgramCounter; ++number) {
      unw_word_t value = 0;
      located_.reset();
      const bool found = unw_get_reg(&cursor_, number, &value) == 0;
      caller[number] =
          found ? located_.value_or(RegisterPlace{RegisterPlace::kValue, value}) : RegisterPlace{};
    }
    caller[arch::kProgramCounter] = {RegisterPlace::kValue, arch::PlainAddress(pc)};
    caller[arch::kStackPointer] = {RegisterPlace::kValue, sp};
    return true;
  }

  static int FindProcedure(unw_addr_space_t space, unw_word_t /*pc*/, unw_proc_info_t* info,
                           int need_unwind_info, void* self) {
    const LibunwindStep& step = *static_cast<LibunwindStep*>(self);
    const SearchTable table = SearchTableOf(step.module_, step.stack_.probe);
    unw_dyn_info_t where{.end_ip = UINT64_MAX, .format = UNW_INFO_FORMAT_REMOTE_TABLE};
    where.u.rti = {.segbase = step.module_.eh_frame_header,
                   .table_len = table.count * sizeof(SearchTable::Entry) / sizeof(unw_word_t),
                   .table_data = table.start};
    return UNW_OBJ(dwarf_search_unwind_table)(space, step.address_, &where, info, need_unwind_info,
                                              self);
  }

  static int AccessMemory(unw_addr_space_t /*space*/, unw_word_t address, unw_word_t* value,
                          int write, void* self) {
    return write == 0 && static_cast<LibunwindStep*>(self)->Read(address, *value) ? 0 : -UNW_EINVAL;
  }

  static int AccessRegister(unw_addr_space_t /*space*/, unw_regnum_t number, unw_word_t* value,
                            int write, void* self) {
    LibunwindStep& step = *static_cast<LibunwindStep*>(self);
    RegisterPlace place{};
    if (static_cast<size_t>(number) < step.registers_.size()) {
      place = step.registers_[number];
    } else if (const std::optional<uint64_t> word = arch::ProcessorRegister(number)) {
      place = {RegisterPlace::kValue, *word};
    }
    if (step.phase_ != kLocating)
      return write == 0 && step.stack_.Read(place, *value) ? 0 : -UNW_EBADREG;
    step.located_ = place;
    return 0;
  }

 private:
  // While kLocating, the accessors only say where a register is. unw_get_save_loc would take a
  // computed value for an address.
  enum Phase : uint8_t { kSearching, kApplying, kApplied, kLocating };

  static int ApplyRow(void* self, void* row, size_t /*size*/, unw_word_t start, unw_word_t end) {
    LibunwindStep& step = *static_cast<LibunwindStep*>(self);
    if (step.address_ < start || step.address_ >= end) return 0;
    step.phase_ = kApplying;
    if (unw_apply_reg_state(&step.cursor_, row) >= 0) step.phase_ = kApplied;
    return -UNW_ESTOPUNWIND;
  }

  bool Read(uint64_t address, uint64_t& value) {
    if (phase_ == kLocating) {
      located_ = {RegisterPlace::kSaved, address};
      return true;
    }
    if (reads_left_ == 0) return false;
    --reads_left_;
    const bool is_in_tables = module_.tables_start <= address && address < module_.tables_end;
    if (phase_ == kSearching || is_in_tables) return stack_.probe.Read(address, value);
    return stack_.Read(RegisterPlace{RegisterPlace::kSaved, address}, value);
  }

  const uint64_t address_;
  const CodeModule& module_;
  const RegisterPlaces registers_;
  StackReader& stack_;
  Phase phase_ = kSearching;
  size_t reads_left_ = 64 << 10;  // An expression may loop for ever. Each byte is a read.
  std::optional<RegisterPlace> located_;
  unw_cursor_t cursor_{};
};

}  // namespace

void StartLibunwind() {
  const ErrnoGuard errno_guard;
  unw_accessors_t accessors{
      .find_proc_info = LibunwindStep::FindProcedure,
      .put_unwind_info = [](unw_addr_space_t, unw_proc_info_t*, void*) {},
      .get_dyn_info_list_addr = [](unw_addr_space_t, unw_word_t*, void*) { return -UNW_ENOINFO; },
      .access_mem = LibunwindStep::AccessMemory,
      .access_reg = LibunwindStep::AccessRegister};
  unw_addr_space_t space = unw_create_addr_space(&accessors, 0);
  if (space == nullptr) return;
  unw_get_accessors(space);  // libunwind initialises itself, under a lock, at its first use.
  address_space = space;
}

bool StepWithLibunwind(uint64_t address, const CodeModule& module, RegisterPlaces& registers,
                       StackReader& stack) {
  if (address_space == nullptr) return false;
  StepMemory memory;
  StepMemory* const interrupted = std::exchange(step_memory, &memory);
  const bool stepped = LibunwindStep(address, module, registers, stack).Run(registers);
  step_memory = interrupted;
  return stepped;
}

// In place of libunwind's pools. Its struct for one has room for the size of the objects.
extern "C" void GPROF_LIBUNWIND_INTERNAL(_mempool_init)(size_t* pool, size_t size, size_t) {
  *pool = format::RoundUp(size, 16);
}

extern "C" void* GPROF_LIBUNWIND_INTERNAL(_mempool_alloc)(const size_t* pool) {
  StepMemory& memory = *step_memory;
  if (*pool > sizeof memory.bytes - memory.used) return nullptr;
  return memory.bytes + std::exchange(memory.used, memory.used + *pool);
}

extern "C" void GPROF_LIBUNWIND_INTERNAL(_mempool_free)(const size_t* /*pool*/, void* object) {
  step_memory->used = static_cast<char*>(object) - step_memory->bytes;
}

}  // namespace gpuprof
