#include "viewer-export/derive/activity.h"

#include <algorithm>
#include <initializer_list>
#include <ranges>
#include <span>

#include "viewer-export/base/strong_type.h"

namespace gpuprof {
namespace {

using Frames = std::span<const StackFrame>;
using Words = std::initializer_list<std::string_view>;

// Functions that are entered only to compile, and never to run what has been compiled.
constexpr struct {
  std::string_view file, function;
} kPythonCompilers[] = {
    {"/torch/_dynamo/convert_frame.py", "_compile"},
    {"/torch/_inductor/compile_fx.py", "compile_fx_inner"},  // The backward graph comes later.
    {"/torch/_inductor/runtime/compile_tasks.py", "_worker_compile_triton"},
    {"/torch/_inductor/runtime/triton_heuristics.py", "autotune_to_one_config"},
    {"/triton/compiler/compiler.py", "compile"},
    {"/triton/runtime/autotuner.py", "_bench"},
    {"/jax/_src/pjit.py", "_trace_for_jit"},
    {"/jax/_src/pjit.py", "_create_pjit_jaxpr"},
    {"/jax/_src/interpreters/pxla.py", "lower_sharding_computation"},
    {"/jax/_src/interpreters/pxla.py", "from_hlo"},
    {"/jax/_src/compiler.py", "compile_or_get_cached"},
    {"/onnxruntime/capi/onnxruntime_inference_collection.py", "_create_inference_session"},
    {"/numba/core/dispatcher.py", "_compile_for_args"},
    {"/cupy/cuda/compiler.py", "_compile_module_with_cache"},
    {"/polymorphic_function/tracing_compilation.py", "_create_concrete_function"},
};

bool BeginsWithOneOf(std::string_view text, Words prefixes) {
  return std::ranges::any_of(prefixes, [&](auto prefix) { return text.starts_with(prefix); });
}

bool HasOneOf(std::string_view text, Words parts) {
  return std::ranges::any_of(parts, [&](auto part) { return text.find(part) != text.npos; });
}

// Python has the class in a function's name from 3.11.
std::string_view WithoutClass(const StackFrame& frame) {
  const std::string_view name = frame.function.View();
  return name.substr(name.rfind('.') + 1);
}

bool Compiles(const StackFrame& frame) {
  if (frame.is_user_code) return false;
  if (frame.is_python) {
    return std::ranges::any_of(kPythonCompilers, [&](const auto& compiler) {
      return frame.file.View().ends_with(compiler.file) && WithoutClass(frame) == compiler.function;
    });
  }
  const std::string_view name = frame.function.View();
  if (name.starts_with("xla::")) return name.find("Compiler::") != name.npos;
  return BeginsWithOneOf(
             name, {"llvm::PassManager", "llvm::legacy::PassManager", "llvm::orc::IRCompileLayer",
                    "mlir::PassManager", "CompileBroker::", "v8::internal::compiler::"}) ||
         BeginsWithOneOf(frame.library.name.View(),
                         {"libnvrtc", "libnvJitLink", "libnvidia-ptxjitcompiler", "cc1", "ptxas"});
}

bool Imports(const StackFrame& frame) {
  const std::string_view name = frame.function.View();
  return frame.is_python ? name == "_find_and_load"
                         : BeginsWithOneOf(name, {"dlopen", "_dl_init", "_dl_start"});
}

// `inside` are the frames within the user's innermost.
bool Spins(Frames inside) {
  for (const StackFrame& frame : inside | std::views::reverse) {
    if (frame.is_python) return false;
    if (HasOneOf(frame.function.View(),
                 {kSpinMark, "_mm_pause", "cpu_relax", "SpinPause", "SpinLock", "spin_wait",
                  "spin_lock", "sched_yield", ">::WaitForWork"})) {
      return true;
    }
    if (frame.library.kind != CodeLibrary::Kind::kSystem) return false;
  }
  return false;
}

// Of the highest kind. A package often only wraps another, so the innermost does the work. A
// binary's own helpers mean little to its user, so there it is the outermost.
CodeLibrary LibraryIn(Frames frames, bool prefers_outermost) {
  CodeLibrary chosen;
  for (const StackFrame& frame : frames) {
    const CodeLibrary& library = frame.library;
    const bool is_inner_package = library.kind == CodeLibrary::Kind::kPackage && !prefers_outermost;
    if (library.kind > chosen.kind || is_inner_package) chosen = library;
  }
  return chosen;
}

}  // namespace

std::string_view ActivityName(ActivityKind activity) {
  constexpr std::string_view kNames[] = {"computing", "importing",     "compiling",
                                         "spinning",  "communicating", "gc"};
  return kNames[Raw(activity)];
}

StackActivity ActivityOf(const Stack& frames) {
  if (const auto compiler = std::ranges::find_if(frames, Compiles); compiler != frames.end()) {
    return {ActivityKind::kCompiling, compiler->library,
            SiteOf({frames.begin(), compiler + 1}).text};
  }
  // What the user's own modules do as they are imported is the user's work.
  const Frames inside(
      std::ranges::find_if(frames | std::views::reverse, &StackFrame::is_user_code).base(),
      frames.end());
  const Name site = SiteOf(frames).text;
  if (const auto import = std::ranges::find_if(inside, Imports); import != inside.end()) {
    const CodeLibrary library = LibraryIn({import, inside.end()}, true);
    // The importer's own frames do not tell what it loads.
    return {ActivityKind::kImporting,
            library.kind > CodeLibrary::Kind::kPython ? library : CodeLibrary(), site};
  }
  return {Spins(inside) ? ActivityKind::kSpinning : ActivityKind::kComputing,
          LibraryIn(inside, false), site};
}

}  // namespace gpuprof
