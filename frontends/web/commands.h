#pragma once

#include <deque>

#include "frontends/web/operations.h"
#include "protocol/control/inside_calls.h"

namespace bulkhead::web {

// Reads a request to run a command, if the caller may.
Result<control::Exec> ReadExec(const WebCaller& caller, PackedFields fields);

// The commands that one socket runs, by the id of the call that started each.
class Commands {
 public:
  Result<void> Start(const OperationCall& call, uint64_t id, PackedFields fields);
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
