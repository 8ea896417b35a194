// Two threads in a pipeline with a short queue. The arguments are the work of each, per item.
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>

enum { kItems = 100, kSlots = 2, kUnit = 600000 };

static sem_t free_slots, filled_slots;
static double slots[kSlots];
static long producing, consuming;

static double Produce(double value) {
  for (long i = 0; i < producing * kUnit; ++i) value = value * 0.999 + 1;
  return value;
}

static double Consume(double value) {
  for (long i = 0; i < consuming * kUnit; ++i) value = value * 0.998 + 2;
  return value;
}

static void* Producer(void* unused) {
  for (int item = 0; item < kItems; ++item) {
    const double value = Produce(item);
    sem_wait(&free_slots);
    slots[item % kSlots] = value;
    sem_post(&filled_slots);
  }
  return unused;
}

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  producing = strtol(argv[1], NULL, 10);
  consuming = strtol(argv[2], NULL, 10);
  sem_init(&free_slots, 0, kSlots);
  sem_init(&filled_slots, 0, 0);
  pthread_t producer;
  pthread_create(&producer, NULL, Producer, NULL);
  double sum = 0;
  for (int item = 0; item < kItems; ++item) {
    sem_wait(&filled_slots);
    const double value = slots[item % kSlots];
    sem_post(&free_slots);
    sum += Consume(value);
  }
  pthread_join(producer, NULL);
  printf("%g\n", sum);
}
