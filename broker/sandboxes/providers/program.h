#pragma once

// One run of a provider's program.

#include <sys/types.h>

#include <functional>
#include <map>
#include <string>

#include "base/fd.h"
#include "broker/sandboxes/providers/messages.h"
#include "protocol/control/provider.h"

namespace bulkhead::providers {

using Variables = std::map<std::string, std::string>;

inline constexpr int kProtocolVersion = 1;
// The owner in a request that concerns no box.
inline constexpr std::string_view kNoOwner = "000000000000";

struct ProviderInvocation {
  // `programs` is the folder of ours. `env` is all that the program gets.
  static ProviderInvocation Of(const Provider& provider, const fs::path& programs, Variables env,
                               std::string_view owner, std::string verb,
                               const VerbFields& more = {});

  fs::path program;
  std::string verb;
  Variables env;
  std::string request;
  bool streams = false;  // Its stdin and stdout are one socket, which goes on after the request.
  // Told of the process before that has its request, and so before it has done anything.
  std::function<void(pid_t)> spawned;
};

// A program that has been started, in a process group of its own. Nothing but Start and Await
// blocks.
class ProviderProgram {
 public:
  // A missing program is kUnavailable. It is safe in a process with threads.
  static Result<ProviderProgram> Start(const ProviderInvocation& invocation);

  // Each becomes readable when there is something for Gather, or for Conclude. `output` is -1 when
  // it streams.
  int output() const { return output_.get(); }
  int errors() const { return errors_.get(); }
  int process() const { return process_.get(); }
  Fd TakeStream() { return std::move(stream_); }

  // Reads some of what it has printed, and returns whether more can come from that descriptor.
  bool Gather(int fd);
  // With its process group. Not after Conclude.
  void Kill() const;
  // Once it has ended: its answer, or the end of its stderr. The code is kUnavailable if the
  // provider is down, kGone if the box is, and kDead if it died without saying how things stand.
  Result<std::string> Conclude();

  // All of the above. Running out of time counts as being down.
  Result<std::string> Await(Duration timeout);

 private:
  std::string verb_;
  pid_t pid_ = 0;
  Fd process_;
  Fd stream_;
  Fd output_;
  Fd errors_;
  std::string answer_;
  std::string complaint_;
};

Error Overran(std::string_view verb, Duration timeout);

// A provider may repeat a key that was refused, and its words go to logs and to other agents.
Error WithoutKeys(Error error, const Variables& env);

}  // namespace bulkhead::providers
