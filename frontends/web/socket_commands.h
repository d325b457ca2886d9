#pragma once

// The commands that one WebSocket runs in sandboxes, by the id of the call that started each.

#include <deque>
#include <map>
#include <memory>

#include "frontends/web/handlers.h"

namespace bulkhead::web {

// The broker's call for that command, if the caller sees its agent.
Result<control::Exec> PrepareExec(const WebCaller& caller, const ExecRequest& request);

class SocketCommands {
 public:
  Result<void> Start(const OperationCall& call, uint64_t id, const PackedFields& fields);
  Result<void> Write(const OperationCall& call, PackedFields fields);
  Result<void> Resize(const OperationCall& call, PackedFields fields);

 private:
  struct Input {
    OperationCall call;
    control::ExecWrite write;
  };
  struct Running {
    std::string exec;
    std::deque<Input> inputs;  // The broker has the first, and takes one at a time.
  };

  Result<std::shared_ptr<Running>> Find(PackedFields& fields) const;
  void Read(const OperationCall& call, uint64_t id);
  void WriteNext(const std::shared_ptr<Running>& running);

  std::map<uint64_t, std::shared_ptr<Running>> running_;
  size_t unwritten_ = 0;  // Bytes, in all their inputs.
};

}  // namespace bulkhead::web
