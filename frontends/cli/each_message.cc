#include "frontends/cli/each_message.h"

#include <algorithm>

#include "base/cli/output.h"

namespace bulkhead::cli {

Result<int> CallForEachMessage(agentlink::Channel& channel, std::span<const wire::MessageId> ids,
                               const std::function<agentlink::CallId(wire::MessageId)>& start) {
  // Calls that are in flight together share a sync.
  constexpr size_t kTogether = 256;
  int exit_code = 0;
  std::vector<agentlink::CallId> calls;
  for (size_t done = 0; done < ids.size(); ++done) {
    while (calls.size() < std::min(ids.size(), done + kTogether)) {
      calls.push_back(start(ids[calls.size()]));
    }
    BH_ASSIGN(const agentlink::Answered answered, channel.Finish(calls[done]));
    if (answered.failure) {
      NoteError(answered.failure->ToError());
      exit_code = ExitCodeFor(answered.failure->ToError().code);
    } else {
      BH_TRY(PrintLine(ids[done].ToString()));
    }
  }
  return exit_code;
}

}  // namespace bulkhead::cli
