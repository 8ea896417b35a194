// opens_python LIBRARY CODE asks the library for its version, closes it, opens it again and runs
// the code.
#include <dlfcn.h>
#include <stdio.h>

int main(int count, char** arguments) {
  void* python = count == 3 ? dlopen(arguments[1], RTLD_NOW) : NULL;
  if (python == NULL || dlsym(python, "Py_GetVersion") == NULL) return 2;
  dlclose(python);
  printf("still loaded: %d\n", dlopen(arguments[1], RTLD_NOW | RTLD_NOLOAD) != NULL);
  python = dlopen(arguments[1], RTLD_NOW | RTLD_GLOBAL);
  ((void (*)(void))dlsym(python, "Py_Initialize"))();
  return ((int (*)(const char*))dlsym(python, "PyRun_SimpleString"))(arguments[2]);
}
