#pragma once

// Shows the broker's progress during a call that may take minutes, such as baking a template.

#include "agentlink/channel/channel.h"
#include "frontends/cli/console.h"
#include "frontends/cli/interruption.h"

namespace bulkhead::cli {

// Waits for the answer to `call`, and prints what the broker says meanwhile. A signal ends the wait
// with kCancelled, and the broker drops the work once the channel closes.
Result<agentlink::Answered> AwaitWithProgress(agentlink::Channel& channel, agentlink::CallId call,
                                              const Interruption& interruption, Console& console);

// Makes a call, and waits for it with AwaitWithProgress.
template <class Op>
Result<typename Op::Answer> CallWithProgress(agentlink::Channel& channel, const Op& op,
                                             const Interruption& interruption, Console& console) {
  BH_ASSIGN(const agentlink::Answered answered,
            AwaitWithProgress(channel, channel.Start(op), interruption, console));
  return answered.template As<typename Op::Answer>();
}

}  // namespace bulkhead::cli
