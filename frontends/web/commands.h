#pragma once

#include <deque>

#include "frontends/web/operations.h"
#include "protocol/control/inside_calls.h"

namespace bulkhead::web {

// Reads a request to run a command, if the caller may.
Result<control::Exec> ReadExec(const Caller& caller, Fields fields);

// The commands that one socket runs, by the id of the call that started each.
class Commands {
 public:
  Result<void> Start(const Invocation& call, uint64_t id, Fields fields);
  Result<void> Write(const Invocation& call, Fields fields);
  Result<void> Resize(const Invocation& call, Fields fields);

 private:
  struct Input {
    Invocation call;
    control::ExecWrite write;
  };
  struct Running {
    std::string exec;
    std::deque<Input> inputs;  // The broker has the first, and takes one at a time.
  };

  Result<std::shared_ptr<Running>> Find(Fields& fields) const;
  void Read(const Invocation& call, uint64_t id);
  void WriteNext(const std::shared_ptr<Running>& running);

  std::map<uint64_t, std::shared_ptr<Running>> running_;
  size_t unwritten_ = 0;  // Bytes, in all their inputs.
};

}  // namespace bulkhead::web
