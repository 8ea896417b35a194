/* Spends its time in SOLVE, which is in the program or in a library. Its arguments are `cd FOLDER`
 * or `mv FROM TO`, which it does first, or `kill`, which it does last. */
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#ifndef SOLVE
#define SOLVE Solve
#endif

void Entry(void);

#ifndef WITHOUT_SOLVE
static volatile long sink;

__attribute__((noinline)) static void SOLVE(void) {
  while (clock() < CLOCKS_PER_SEC / 6) {
    for (int i = 0; i < 1000000; ++i) sink += i;
  }
}

void Entry(void) {
  SOLVE();
  sink = 0;
}
#endif

#ifndef WITHOUT_MAIN
int main(int argc, char** argv) {
  if (argc == 3 && chdir(argv[2]) != 0) return 1;
  if (argc == 4 && rename(argv[2], argv[3]) != 0) return 1;
  Entry();
  if (argc == 2 && strcmp(argv[1], "kill") == 0) raise(SIGKILL);
}
#endif
