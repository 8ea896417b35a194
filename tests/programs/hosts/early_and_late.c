/* Each binary has its own copy of NVTX, which looks for a tool at its first call. */
#include <nvtx3/nvToolsExt.h>
#include <stdlib.h>

#ifdef LIBRARY
__attribute__((constructor)) static void Start(void) {
  nvtxRangePushA("in a constructor");
  nvtxRangePop();
}
#else
int main(void) {
  clearenv();
  nvtxRangePushA("after clearenv");
  nvtxRangePop();
}
#endif
