#include "inject/python/layout.h"

#include <link.h>
#include <pthread.h>

#include <algorithm>
#include <cstring>
#include <string_view>

#include "collector/format/spool_layout.h"
#include "collector/setting_values.h"
#include "inject/linking/hook.h"
#include "inject/python/own_state.h"
#include "inject/unwind/modules.h"

namespace gpuprof::python {
namespace {

constexpr int kOldest = 9, kFirstSelfDescribing = 13, kNewest = 15;

uint64_t Symbol(void* library, const char* name) {
  return reinterpret_cast<uint64_t>(NextDlsym()(library, name));
}

template <typename Function>
bool Resolve(void* library, Function& function, const char* name) {
  function = reinterpret_cast<Function>(Symbol(library, name));
  return function != nullptr;
}

// Finds an offset in the code type's own list of members. Returns 0 if it has no such member.
uint32_t OffsetInCode(const Layout& layout, std::string_view name) {
  struct Member {
    const char* name;
    int64_t kind, offset, flags;
    const char* doc;
  };
  const auto* member =
      reinterpret_cast<const Member*>(Peek(layout.code_type + layout.InObject(kTypeMembers)));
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
  if (frame_type == 0 || Peek(layout.code_type + kTypeBasicSize) != row.code_size ||
      (row.frame_object_size != 0 && Peek(frame_type + kTypeBasicSize) != row.frame_object_size)) {
    return false;
  }
  layout.thread_frame = row.thread_frame;
  layout.c_frame_current = row.c_frame_current;
  layout.c_frame_previous = row.c_frame_previous;
  layout.frame_previous = row.previous;
  layout.frame_code = row.code;
  layout.frame_instruction = row.instruction;
  layout.frame_entry = row.entry;
  layout.code_instructions = row.code_size;
  const auto member = [&](const char* name) { return OffsetInCode(layout, name); };
  layout.code_name = member(layout.minor >= 11 ? "co_qualname" : "co_name");
  layout.code_file = member("co_filename");
  layout.code_first_line = member("co_firstlineno");
  layout.code_lines = member(layout.minor >= 10 ? "co_linetable" : "co_lnotab");
  layout.ascii_text = layout.minor >= 12 ? 40 : 48;
  layout.unicode_text = layout.minor >= 12 ? 56 : 72;
  layout.string_kind_shift = 2;
  return layout.code_name != 0 && layout.code_file != 0 && layout.code_first_line != 0 &&
         layout.code_lines != 0;
}

// The same for the states of threads, interpreters and the runtime.
bool UseTableOfStates(void* library, Layout& layout) {
  struct Row {
    uint32_t handle, chunk, collecting, modules, gil, shared_keys;
  };
  static constexpr Row kRows[] = {{176, 0, 816, 856, 352, 864},
                                  {176, 0, 816, 856, 352, 872},
                                  {152, 296, 848, 888, 360, 872},
                                  {136, 232, 312, 944, 384, 880}};
  const Row& row = kRows[layout.minor - kOldest];
  layout.thread_handle = row.handle;
  layout.thread_chunk = row.chunk;
  layout.interpreter_collecting = row.collecting;
  layout.interpreter_modules = row.modules;
  layout.type_shared_keys = row.shared_keys;
  if (layout.minor == 12) {
    layout.interpreter_gil = row.gil;
    return true;
  }
  const uint64_t runtime = Symbol(library, "_PyRuntime");
  layout.only_gil = runtime + row.gil;
  return runtime != 0 &&
         Resolve(library, layout.running_thread_state, "_PyThreadState_UncheckedGet");
}

// The runtime starts with _Py_DebugOffsets, whose own layout is fixed within a minor version.
bool UseDebugOffsets(void* library, Layout& layout) {
  // Where each offset is given, in 3.13, 3.14 and 3.15. 0 stands for one that is not. Two
  // entries for one offset are added up.
  struct Entry {
    uint32_t Layout::* offset;
    uint32_t places[3];
  };
  static constexpr Entry kEntries[] = {{&Layout::interpreter_collecting, {80, 88, 88}},
                                       {&Layout::interpreter_collecting, {576, 656, 760}},
                                       {&Layout::interpreter_modules, {88, 96, 96}},
                                       {&Layout::interpreter_gil, {112, 120, 120}},
                                       {&Layout::interpreter_stopper, {120, 128, 128}},
                                       {&Layout::thread_frame, {184, 208, 208}},
                                       {&Layout::thread_base_frame, {0, 0, 216}},
                                       {&Layout::thread_handle, {192, 216, 240}},
                                       {&Layout::thread_chunk, {208, 232, 256}},
                                       {&Layout::frame_previous, {232, 256, 320}},
                                       {&Layout::frame_code, {240, 264, 328}},
                                       {&Layout::frame_instruction, {248, 272, 336}},
                                       {&Layout::frame_entry, {264, 288, 352}},
                                       {&Layout::frame_copy, {0, 304, 368}},
                                       {&Layout::code_file, {280, 320, 384}},
                                       {&Layout::code_name, {296, 336, 400}},
                                       {&Layout::code_lines, {304, 344, 408}},
                                       {&Layout::code_first_line, {312, 352, 416}},
                                       {&Layout::code_instructions, {344, 384, 448}},
                                       {&Layout::code_copies, {0, 392, 456}},
                                       {&Layout::ascii_text, {560, 640, 736}}};
  constexpr uint32_t kVersion = 8, kFreeThreaded = 16, kFirstWithFrozenLayout = 0xC;
  const uint64_t runtime = Symbol(library, "_PyRuntime");
  if (runtime == 0 || std::memcmp(reinterpret_cast<const void*>(runtime), "xdebugpy", 8) != 0 ||
      (Peek(runtime + kVersion) >> 4 & 0xF) < kFirstWithFrozenLayout) {
    return false;
  }
  const size_t column = layout.minor - kFirstSelfDescribing;
  for (const Entry& entry : kEntries) {
    if (entry.places[column] != 0) layout.*entry.offset += Peek(runtime + entry.places[column]);
  }
  layout.is_free_threaded = Peek(runtime + kFreeThreaded) != 0;
  layout.unicode_text = layout.ascii_text + 16;
  layout.string_kind_shift = layout.is_free_threaded && layout.minor >= 14 ? 8 : 2;

  // These are not given. The stopper is counted from the GIL, which has two mutexes.
  static constexpr uint32_t kAttachments[] = {40, 44, 48}, kSharedKeys[] = {880, 880, 888};
  static constexpr uint32_t kStoppers[] = {2920, 2976, 3000};
  layout.thread_attachment = kAttachments[column];
  layout.type_shared_keys = layout.InObject(kSharedKeys[column]);
  layout.interpreter_stopper += kStoppers[column] + 2 * sizeof(pthread_mutex_t);
  return layout.code_instructions == Peek(layout.code_type + layout.InObject(kTypeBasicSize)) &&
         layout.code_file == OffsetInCode(layout, "co_filename");
}

bool ResolveSymbols(void* library, Layout& layout) {
  const auto find_type = [&](uint64_t& type, const char* name) {
    type = Symbol(library, name);
    return type != 0;
  };
  return find_type(layout.code_type, "PyCode_Type") &&
         find_type(layout.string_type, "PyUnicode_Type") &&
         find_type(layout.bytes_type, "PyBytes_Type") &&
         find_type(layout.dict_type, "PyDict_Type") &&
         find_type(layout.method_type, "PyMethod_Type") &&
         find_type(layout.context_type, "PyContext_Type") &&
         Resolve(library, layout.this_thread_state, "PyGILState_GetThisThreadState") &&
         Resolve(library, layout.is_finalizing,
                 layout.minor >= 13 ? "Py_IsFinalizing" : "_Py_IsFinalizing") &&
         Resolve(library, layout.copy_current_context, "PyContext_CopyCurrent") &&
         Resolve(library, layout.main_interpreter, "PyInterpreterState_Main") &&
         Resolve(library, layout.newest_interpreter, "PyInterpreterState_Head") &&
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
      !(minor >= kFirstSelfDescribing
            ? UseDebugOffsets(library, found)
            : UseTable(library, found) && UseTableOfStates(library, found)) ||
      !MakeOwnStateSafe(found)) {
    return version.empty() ? "of an unknown version" : std::string(version);
  }
  found.thread_exceptions = found.thread_handle - 32;
  found.exception_previous = minor >= 11 ? 8 : 24;
  found.thread_context = minor >= 12 ? found.thread_chunk - 24 : minor == 11 ? 224 : 240;
  found.frame_bytes =
      std::max({found.frame_previous + 8, found.frame_code + 8, found.frame_instruction + 8,
                found.frame_entry + 1, found.frame_copy + 4});
  if (minor < 11) FindEvaluator(library, found);
  layout = found;
  return "";
}

}  // namespace gpuprof::python
