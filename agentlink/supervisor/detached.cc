#include "agentlink/supervisor/detached.h"

#include "base/format.h"
#include "base/text.h"
#include "protocol/link/words.h"

namespace bulkhead::supervisor {

void Detached::Add(CommandProcesses family, const OpenExec& open) {
  family.pipe(StdStream::kStdin).Reset();
  entries_.push_back(
      {std::move(family),
       Format("`{}` was killed after its timeout of {}\n", Excerpt(Join(AsStrings(open.argv), " ")),
              FormatDuration(open.timeout_ms.value_or(Duration())))});
}

void Detached::Reaped(pid_t pid, int exit_code) {
  for (Entry& entry : entries_) entry.family.Reaped(pid, exit_code);
}

void Detached::Want(Poller& poller) const {
  for (const Entry& entry : entries_) {
    entry.family.WantDeadline(poller);
    if (backlog_.full()) continue;
    poller.Want(entry.family.pipe(StdStream::kStdout).get(), POLLIN);
    poller.Want(entry.family.pipe(StdStream::kStderr).get(), POLLIN);
  }
}

void Detached::KeepDeadlines() {
  for (Entry& entry : entries_) {
    if (entry.family.KeepDeadline()) backlog_.Add(StdStream::kStderr, std::move(entry.if_late));
  }
}

bool Detached::TakeOutput() {
  bool some = false;
  for (Entry& entry : entries_) {
    for (const StdStream stream : {StdStream::kStdout, StdStream::kStderr}) {
      some |= backlog_.AddFrom(stream, entry.family.pipe(stream));
    }
  }
  entries_.remove_if([](const Entry& entry) {
    const CommandProcesses& family = entry.family;
    return family.exit_code() && !family.pipe(StdStream::kStdout) &&
           !family.pipe(StdStream::kStderr);
  });
  return some;
}

}  // namespace bulkhead::supervisor
