#pragma once

// What can be done in a session both by a route and on a socket, and who may do it.

#include "frontends/web/caller.h"

namespace bulkhead::web {

struct OperationResult {
  static OperationResult Failed(const Error& error) {
    return {.error = PackedFields::Of(wire::Failure::Of(error)), .code = error.code};
  }

  PackedFields fields;
  std::optional<bool> more;           // In a series of answers: whether another will come.
  std::optional<PackedFields> error;  // In place of the rest.
  Code code = Code::kFailed;          // Of `error`.
};

// One use of an operation.
struct OperationCall {
  WebCaller& caller;
  // Returns once the client's socket has taken it, so a page is read only when the last has left.
  std::function<Result<void>(const OperationResult&)> answer;
  // On a socket: whether a series that follows is to go on. A route answers once.
  std::function<bool()> repeats;
};

// An error is its answer. Otherwise it has answered, or will in a WebCaller::Advance.
using Operation = Result<void> (*)(const OperationCall& call, PackedFields fields);

Result<Operation> FindOperation(std::string_view name);

}  // namespace bulkhead::web
