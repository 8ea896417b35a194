// Messages on the program's stderr. All async-signal-safe, and callable from any thread.
#pragma once

#include <initializer_list>
#include <string_view>

#include "collector/format/spool_layout.h"
#include "collector/settings.h"
#include "collector/wakeup.h"

namespace gpuprof {

// A message in pieces, so that callers need not allocate.
using Words = std::initializer_list<std::string_view>;
using Message = format::Notice;
Message Join(Words words);  // Cuts what does not fit.

// Remembers which file stderr is. Once descriptor 2 is another, it may hold the program's data, and
// nothing more is printed. `relay` is notified when there are messages for PrintRelayedMessages.
void StartLog(LogLevel level, Wakeup* relay);

void Warn(Words words);
void Debug(Words words);

// For a thread that does not share the program's descriptors: another must print its messages.
void RelayMessagesOfThisThread();
bool HasRelayedMessages();
void PrintRelayedMessages();
void ForgetRelayedMessages();  // After fork.

// The text for an errno value, in English whatever the program's locale.
std::string_view ErrorText(int error);

}  // namespace gpuprof
