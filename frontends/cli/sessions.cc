#include "frontends/cli/sessions.h"

#include <filesystem>

#include "base/format.h"

namespace bulkhead::cli {

Result<control::SessionInfo> LookUpSession(agentlink::Channel& channel) {
  BH_ASSIGN(auto answer, channel.Call(control::Ps{}));
  if (answer.sessions.size() != 1) return Error{Code::kNotFound, "there is no such session"};
  return std::move(answer.sessions.front());
}

Result<void> RemoveKnownSession(agentlink::Channel& channel) {
  BH_TRY(channel.Call(control::Remove{}));
  return {};
}

std::string WhatWent(const std::string& owner, const std::string& unsaved) {
  return Format("removed {} with its unsaved work ({})", owner, unsaved);
}

Result<wire::Bytes> AbsoluteFile(const Arguments& arguments) {
  if (arguments.Text("FILE") == "-") {
    return Error{Code::kInvalid,
                 "the broker opens FILE itself, so it cannot be stdin or stdout; name a file"};
  }
  std::error_code ignored;  // The broker then asks for an absolute path.
  return wire::Bytes{std::filesystem::absolute(arguments.Text("FILE"), ignored)};
}

std::string WhatNext(const std::string& session) {
  return Format(
      "look at it:  bulkhead ps {0}; bulkhead logs {0}; bulkhead trace {0}\n"
      "resume it:   bulkhead up --name {0}\n"
      "remove it:   bulkhead rm {0}",
      session);
}

}  // namespace bulkhead::cli
