// The one subscriber, and the callbacks that it has enabled.
#pragma once

#include <cupti.h>

#include "tests/standin/bridge.h"
#include "tests/standin/cupti/rules.h"

namespace gpuprof::standin::cupti {

bool IsEnabled(CUpti_CallbackDomain domain, uint32_t id);

// Each does nothing unless the subscriber has enabled that callback.
bool NotifyOfCall(Call& call, CUpti_ApiCallbackSite site);
void Notify(CallbackKind kind, CUpti_CallbackDomain domain, uint32_t id, void* data, size_t bytes);

void DropSubscriber();

}  // namespace gpuprof::standin::cupti
