#include "inject/python/c_api.h"

#include <dlfcn.h>

namespace gpuprof::python {
namespace {

template <typename Function>
bool Import(Function*& function, const char* name) {
  function = reinterpret_cast<Function*>(dlsym(RTLD_DEFAULT, name));
  return function != nullptr;
}

}  // namespace

bool ResolveApi() {
  return HasApi() ||
         (Import(api.is_initialized, "Py_IsInitialized") &&
          Import(api.holds_gil, "PyGILState_Check") &&
          Import(api.this_thread_state, "PyGILState_GetThisThreadState") &&
          Import(api.interpreter, "PyInterpreterState_Get") &&
          Import(api.current_frame, "PyEval_GetFrame") &&
          Import(api.modules, "PyImport_GetModuleDict") &&
          Import(api.attribute, "PyObject_GetAttrString") &&
          Import(api.value, "PyMapping_GetItemString") && Import(api.item, "PySequence_GetItem") &&
          Import(api.call, "PyObject_CallNoArgs") && Import(api.text, "PyUnicode_AsUTF8") &&
          Import(api.unwrap_capsule, "PyCapsule_GetPointer") &&
          Import(api.number, "PyLong_AsLong") && Import(api.release, "Py_DecRef") &&
          Import(api.pending_error, "PyErr_Occurred") && Import(api.clear_error, "PyErr_Clear") &&
          Import(api.add_hook, "PySys_AddAuditHook") &&
          Import(api.call_later, "Py_AddPendingCall"));
}

std::string_view Object::Text() const {
  const char* text = object_ != nullptr ? api.text(object_) : nullptr;
  api.clear_error();
  return text != nullptr ? text : "";
}

long Object::Number() const {
  const long number = object_ != nullptr ? api.number(object_) : -1;
  api.clear_error();
  return number;
}

}  // namespace gpuprof::python
