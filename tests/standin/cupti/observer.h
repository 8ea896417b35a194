// Turns what the stand-in driver does into callbacks and activity records.
#pragma once

namespace gpuprof::standin::cupti {

void ObserveDriver();

}  // namespace gpuprof::standin::cupti
