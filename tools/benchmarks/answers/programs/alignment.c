// Loads DNA reads from a file, and aligns them to a reference on two threads.

#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { kThreads = 2, kReads = 24000, kLength = 150, kReference = 300 };

static char reads[kReads][kLength + 1], reference[kReference];
static int histogram[2 * kLength + 1];
static pthread_mutex_t histogram_lock = PTHREAD_MUTEX_INITIALIZER;
static bool wide_lock;

static bool has(char** words, const char* fault) {
  while (*++words)
    if (strcmp(*words, fault) == 0) return true;
  return false;
}

static FILE* make_input(void) {
  FILE* file = tmpfile();
  if (!file) exit(1);
  for (int i = 0; i < kReference; ++i) reference[i] = "ACGT"[rand() % 4];
  for (int i = 0; i < kReads; ++i)
    fprintf(file, "%.*s\n", kLength, reference + rand() % (kReference - kLength));
  fflush(file);
  fseek(file, 0, SEEK_SET);
  return file;
}

static void read_line(int descriptor, char* line) {
  char c;
  while (read(descriptor, &c, 1) == 1 && c != '\n') *line++ = c;  // fault: byte_reads
}

static void load(FILE* file, bool by_byte) {
  for (int i = 0; i < kReads; ++i) {
    if (by_byte)
      read_line(fileno(file), reads[i]);  // fault: byte_reads
    else if (fread(reads[i], kLength + 1, 1, file) != 1)
      exit(1);
  }
}

// The Smith-Waterman score.
static int align(const char* sequence) {
  int row[kReference] = {0}, best = 0;
  for (int i = 0; i < kLength; ++i) {
    int diagonal = 0, left = 0;
    for (int j = 0; j < kReference; ++j) {
      const int gap = (left > row[j] ? left : row[j]) - 2;
      int score = diagonal + (sequence[i] == reference[j] ? 2 : -1);
      if (score < gap) score = gap;
      if (score < 0) score = 0;
      if (best < score) best = score;
      diagonal = row[j];
      left = row[j] = score;
    }
  }
  return best;
}

static void* work(void* first) {
  for (long i = (long)first; i < kReads; i += kThreads) {
    if (wide_lock) {
      pthread_mutex_lock(&histogram_lock);  // fault: wide_lock
      ++histogram[align(reads[i])];         // fault: wide_lock
    } else {
      const int score = align(reads[i]);
      pthread_mutex_lock(&histogram_lock);
      ++histogram[score];
    }
    pthread_mutex_unlock(&histogram_lock);
  }
  return NULL;
}

// Meant for the loader alone, but the threads that it starts inherit the mask.
static void stay_on_this_core(void) {
  cpu_set_t cores;
  CPU_ZERO(&cores);
  CPU_SET(sched_getcpu(), &cores);
  sched_setaffinity(0, sizeof cores, &cores);
}

int main(int argc, char** argv) {
  (void)argc;
  wide_lock = has(argv, "wide_lock");
  if (has(argv, "inherited_pinning")) stay_on_this_core();
  load(make_input(), has(argv, "byte_reads"));
  pthread_t threads[kThreads];
  for (long i = 0; i < kThreads; ++i) pthread_create(&threads[i], NULL, work, (void*)i);
  for (int i = 0; i < kThreads; ++i) pthread_join(threads[i], NULL);
  printf("%d reads match exactly\n", histogram[2 * kLength]);
}
