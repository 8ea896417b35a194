/* Uses every kind of NVTX call from C, and prints what the calls with a result return. */
#define _GNU_SOURCE
#include <nvtx3/nvToolsExt.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

static nvtxRangeId_t handed_over;

static nvtxEventAttributes_t Named(const char* name) {
  nvtxEventAttributes_t attributes = {NVTX_VERSION, NVTX_EVENT_ATTRIB_STRUCT_SIZE};
  attributes.messageType = NVTX_MESSAGE_TYPE_ASCII;
  attributes.message.ascii = name;
  return attributes;
}

static void* Helper(void* unused) {
  nvtxNameOsThreadW(gettid(), L"h\u00e9lper");
  nvtxRangeEnd(handed_over);
  printf("level in a new thread: %d\n", nvtxRangePushA("in helper"));
  nvtxRangePop();
  return unused;
}

static void Payloads(void) {
  nvtxEventAttributes_t attributes = Named("unsigned");
  attributes.payloadType = NVTX_PAYLOAD_TYPE_UNSIGNED_INT64;
  attributes.payload.ullValue = 1ULL << 40;
  nvtxMarkEx(&attributes);
  attributes = Named("signed");
  attributes.payloadType = NVTX_PAYLOAD_TYPE_INT32;
  attributes.payload.iValue = -7;
  nvtxMarkEx(&attributes);
  attributes = Named("float");
  attributes.payloadType = NVTX_PAYLOAD_TYPE_FLOAT;
  attributes.payload.fValue = 1.5F;
  nvtxMarkEx(&attributes);
  attributes = Named("extended");
  attributes.payloadType = (int32_t)0xDFBD0009;
  attributes.payload.ullValue = 8; /* Would be a pointer. */
  nvtxMarkEx(&attributes);
}

int main(void) {
  nvtxNameOsThreadA(gettid(), "conductor");
  nvtxDomainHandle_t physics = nvtxDomainCreateA("physics");
  nvtxDomainNameCategoryA(physics, 3, "solver");
  nvtxNameCategoryA(3, "input");

  nvtxEventAttributes_t step = Named(NULL);
  step.messageType = NVTX_MESSAGE_TYPE_REGISTERED;
  step.message.registered = nvtxDomainRegisterStringW(physics, L"step \U0001F680");
  step.colorType = NVTX_COLOR_ARGB;
  step.color = 0xFF112233;
  step.category = 3;
  nvtxEventAttributes_t load = Named("load");
  load.category = 3;

  /* The domains' ranges overlap without nesting. */
  printf("levels: %d", nvtxRangePushA("outer"));
  printf(" %d", nvtxRangePushEx(&load));
  printf(" %d", nvtxDomainRangePushEx(physics, &step));
  usleep(20000);
  printf(" %d", nvtxRangePop());
  printf(" %d", nvtxDomainRangePop(nvtxDomainCreateW(L"physics")));
  printf(" %d", nvtxRangePushW(L"w\u00efde"));
  printf(" %d\n", nvtxDomainRangePop(NULL));

  handed_over = nvtxRangeStartA("across threads");
  pthread_t helper;
  pthread_create(&helper, NULL, Helper, NULL);
  pthread_join(helper, NULL);
  nvtxEventAttributes_t started = Named("started in a domain");
  nvtxDomainRangeEnd(physics, nvtxDomainRangeStartEx(physics, &started));

  nvtxMarkA("plain mark");
  nvtxMarkW(L"wide mark");
  Payloads();
  nvtxRangePop();
  printf("pop with nothing open is negative: %d\n", nvtxRangePop() < 0);
  nvtxRangePushA("never closed");
  return 0;
}
