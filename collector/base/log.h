// Messages on the program's stderr. Any thread may call these functions, and all but StartLog and
// ErrorText are async-signal-safe. Only one thread may call PrintRelayedMessages.
#pragma once

#include <initializer_list>
#include <string_view>

#include "collector/base/wakeup.h"
#include "collector/format/spool_layout.h"
#include "collector/settings.h"

namespace gpuprof {

// A message in pieces, so that callers need not allocate.
using MessageParts = std::initializer_list<std::string_view>;
using Message = format::Notice;
// Both cut what does not fit.
Message Join(MessageParts words);
void Append(Message& message, MessageParts words);

// Remembers which file stderr is. Once descriptor 2 is another, it may hold the program's data, and
// nothing more is printed. `relay` is notified when there are messages for PrintRelayedMessages.
void StartLog(LogLevel level, Wakeup* relay);

void LogWarning(MessageParts words);
void LogDebug(MessageParts words);

// For a thread that does not share the program's descriptors: another must print its messages.
void RelayMessagesOfThisThread();
bool HasRelayedMessages();
void PrintRelayedMessages();
void ForgetRelayedMessages();  // For a forked child.

// The text for an errno value, in English whatever the program's locale.
std::string_view ErrorText(int error);

}  // namespace gpuprof
