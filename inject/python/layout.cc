#include "inject/python/layout.h"

#include <link.h>

#include <cstring>
#include <string_view>

#include "collector/format/spool_layout.h"
#include "collector/setting_values.h"
#include "inject/linking/hook.h"
#include "inject/unwind/modules.h"

namespace gpuprof::python {
namespace {

constexpr int kOldest = 9, kFirstSelfDescribing = 13, kNewest = 14;
constexpr uint32_t kTypeBasicSize = 32, kTypeMembers = 240;

uint64_t Symbol(void* library, const char* name) {
  return reinterpret_cast<uint64_t>(NextDlsym()(library, name));
}

template <typename Function>
bool Resolve(void* library, Function& function, const char* name) {
  function = reinterpret_cast<Function>(Symbol(library, name));
  return function != nullptr;
}

uint64_t WordAt(uint64_t address) { return *reinterpret_cast<const uint64_t*>(address); }

// Finds an offset in the type's own list of members. Returns 0 if it has no such member.
uint32_t MemberOffset(uint64_t type, std::string_view name) {
  struct Member {
    const char* name;
    int64_t kind, offset, flags;
    const char* doc;
  };
  const auto* member = reinterpret_cast<const Member*>(WordAt(type + kTypeMembers));
  for (; member != nullptr && member->name != nullptr; ++member) {
    if (name == member->name) return member->offset;
  }
  return 0;
}

// Frames are private before 3.13, so their offsets come from a table. The sizes that the
// interpreter declares for its types tell whether this build is one that the table describes.
bool UseTable(void* library, Layout& layout) {
  struct Row {
    uint32_t code_size, frame_object_size;
    uint32_t thread_frame, c_frame_current, c_frame_previous;
    uint32_t previous, code, instruction, entry;
  };
  static constexpr Row kRows[] = {{176, 368, 24, 0, 0, 24, 32, 104, 0},
                                  {176, 360, 24, 0, 0, 24, 32, 96, 0},
                                  {184, 0, 56, 8, 16, 48, 32, 56, 68},
                                  {192, 0, 56, 0, 8, 8, 0, 56, 70}};
  const Row& row = kRows[layout.minor - kOldest];
  const uint64_t frame_type = Symbol(library, "PyFrame_Type");
  if (frame_type == 0 || WordAt(layout.code_type + kTypeBasicSize) != row.code_size ||
      (row.frame_object_size != 0 &&
       WordAt(frame_type + kTypeBasicSize) != row.frame_object_size)) {
    return false;
  }
  static constexpr uint32_t kThreadHandles[] = {176, 176, 152, 136};
  layout.thread_handle = kThreadHandles[layout.minor - kOldest];
  layout.thread_frame = row.thread_frame;
  layout.c_frame_current = row.c_frame_current;
  layout.c_frame_previous = row.c_frame_previous;
  layout.frame_previous = row.previous;
  layout.frame_code = row.code;
  layout.frame_instruction = row.instruction;
  layout.frame_entry = row.entry;
  layout.code_instructions = row.code_size;
  const auto member = [&](const char* name) { return MemberOffset(layout.code_type, name); };
  layout.code_name = member(layout.minor >= 11 ? "co_qualname" : "co_name");
  layout.code_file = member("co_filename");
  layout.code_first_line = member("co_firstlineno");
  layout.code_lines = member(layout.minor >= 10 ? "co_linetable" : "co_lnotab");
  layout.ascii_text = layout.minor >= 12 ? 40 : 48;
  layout.unicode_text = layout.minor >= 12 ? 56 : 72;
  return layout.code_name != 0 && layout.code_file != 0 && layout.code_first_line != 0 &&
         layout.code_lines != 0;
}

// The runtime starts with _Py_DebugOffsets, whose own layout is fixed within a minor version.
bool UseDebugOffsets(void* library, Layout& layout) {
  struct Row {
    uint32_t thread_frame, thread_handle, previous, code, instruction, owner;
    uint32_t name, file, first_line, lines, instructions, ascii_text;
  };
  static constexpr Row kRows[] = {{184, 192, 232, 240, 248, 264, 296, 280, 312, 304, 344, 560},
                                  {208, 216, 256, 264, 272, 288, 336, 320, 352, 344, 384, 640}};
  constexpr uint32_t kVersion = 8, kFreeThreaded = 16, kFinalRelease = 0xF;
  const uint64_t runtime = Symbol(library, "_PyRuntime");
  if (runtime == 0 || std::memcmp(reinterpret_cast<const void*>(runtime), "xdebugpy", 8) != 0 ||
      (WordAt(runtime + kVersion) >> 4 & 0xF) != kFinalRelease ||
      WordAt(runtime + kFreeThreaded) != 0) {
    return false;
  }
  const Row& row = kRows[layout.minor - kFirstSelfDescribing];
  layout.thread_frame = WordAt(runtime + row.thread_frame);
  layout.thread_handle = WordAt(runtime + row.thread_handle);
  layout.frame_previous = WordAt(runtime + row.previous);
  layout.frame_code = WordAt(runtime + row.code);
  layout.frame_instruction = WordAt(runtime + row.instruction);
  layout.frame_entry = WordAt(runtime + row.owner);
  layout.code_name = WordAt(runtime + row.name);
  layout.code_file = WordAt(runtime + row.file);
  layout.code_first_line = WordAt(runtime + row.first_line);
  layout.code_lines = WordAt(runtime + row.lines);
  layout.code_instructions = WordAt(runtime + row.instructions);
  layout.ascii_text = WordAt(runtime + row.ascii_text);
  layout.unicode_text = layout.ascii_text + 16;
  return layout.code_instructions == WordAt(layout.code_type + kTypeBasicSize) &&
         layout.code_file == MemberOffset(layout.code_type, "co_filename");
}

bool ResolveSymbols(void* library, Layout& layout) {
  layout.code_type = Symbol(library, "PyCode_Type");
  layout.string_type = Symbol(library, "PyUnicode_Type");
  layout.bytes_type = Symbol(library, "PyBytes_Type");
  return layout.code_type != 0 && layout.string_type != 0 && layout.bytes_type != 0 &&
         Resolve(library, layout.this_thread_state, "PyGILState_GetThisThreadState") &&
         Resolve(library, layout.is_finalizing,
                 layout.minor >= 13 ? "Py_IsFinalizing" : "_Py_IsFinalizing") &&
         Resolve(library, layout.main_interpreter, "PyInterpreterState_Main") &&
         Resolve(library, layout.first_thread_state, "PyInterpreterState_ThreadHead");
}

void FindEvaluator(void* library, Layout& layout) {
  const uint64_t address = Symbol(library, "_PyEval_EvalFrameDefault");
  Dl_info info;
  void* symbol = nullptr;
  MemoryProbe probe;
  const std::optional<CodeModule> module = FindModule(address, 0, probe);
  if (!module || dladdr1(reinterpret_cast<void*>(address), &info, &symbol, RTLD_DL_SYMENT) == 0 ||
      symbol == nullptr) {
    return;
  }
  layout.evaluator_start = module->reference << format::kAddressBits | (address - module->bias);
  layout.evaluator_end = layout.evaluator_start + static_cast<const Elf64_Sym*>(symbol)->st_size;
}

}  // namespace

std::string FindInterpreter(void* library, Layout& layout) {
  const char* (*get_version)() = nullptr;
  if (!Resolve(library, get_version, "Py_GetVersion")) return "";
  const std::string_view version = Split(get_version(), ' ').front();
  const std::vector<std::string_view> parts = Split(version, '.');
  const uint64_t minor =
      parts.size() > 1 && parts[0] == "3" ? ParseUnsigned(parts[1]).value_or(0) : 0;

  Layout found{.minor = static_cast<int>(minor)};
  if (minor < kOldest || minor > kNewest || !ResolveSymbols(library, found) ||
      !(minor >= kFirstSelfDescribing ? UseDebugOffsets(library, found)
                                      : UseTable(library, found))) {
    return version.empty() ? "of an unknown version" : std::string(version);
  }
  if (minor < 11) FindEvaluator(library, found);
  layout = found;
  return "";
}

}  // namespace gpuprof::python
