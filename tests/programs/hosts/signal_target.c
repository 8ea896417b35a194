// A busy thread signals its process while the main thread waits, and the kernel chooses the main
// thread. That one is slow to wake, since both share a core. Prints how often it got the signal.
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

#include "spin.h"

static _Thread_local int is_main_thread;
static atomic_int handled, on_main_thread;

static void Count(int signal) {
  on_main_thread += signal == SIGINT && is_main_thread;
  ++handled;
}

static void* Send(void* unused) {
  SPIN(0.2)
  for (int sent = 1; sent <= 100; ++sent) {
    kill(getpid(), SIGINT);
    while (handled < sent) {
    }
    SPIN(0.001)
  }
  return unused;
}

int main(void) {
  cpu_set_t core;
  CPU_ZERO(&core);
  CPU_SET(sched_getcpu(), &core);
  sched_setaffinity(0, sizeof core, &core);
  sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){0});
  is_main_thread = 1;
  signal(SIGINT, Count);
  pthread_t sender;
  pthread_create(&sender, NULL, Send, NULL);
  pthread_join(sender, NULL);
  printf("%d\n", on_main_thread);
}
