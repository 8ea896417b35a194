/* A C program that loads C++, in which a thread leaves by pthread_exit, and that cancels a thread.
 */
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

static void* Sleep(void* unused) {
  pause();
  return unused;
}

int main(int argc, char** argv) {
  void* library = argc > 1 ? dlopen(argv[1], RTLD_NOW) : NULL;
  if (library == NULL) return 1;
  pthread_t thread;
  void* result = NULL;
  pthread_create(&thread, NULL, (void* (*)(void*))dlsym(library, "LeaveUnderDestructor"), NULL);
  pthread_join(thread, NULL);
  pthread_create(&thread, NULL, Sleep, NULL);
  pthread_cancel(thread);
  pthread_join(thread, &result);
  printf("cancelled: %d, loader error: %d\n", result == PTHREAD_CANCELED, dlerror() != NULL);
  return 0;
}
