#pragma once

// What all the connections' threads share: the settings, the counters and the server's log.

#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string_view>

#include "broker/keeper/keeper.h"
#include "frontends/web/access.h"
#include "frontends/web/fields.h"
#include "frontends/web/settings.h"

namespace bulkhead::web {

// Counts by name, for any thread.
class Counters {
 public:
  void Add(const std::string& name);
  // Counts one until it is dropped. Null if there are `most` already.
  std::shared_ptr<void> Enter(const std::string& name, uint64_t most = UINT64_MAX);
  std::map<std::string, uint64_t> Read() const;

 private:
  mutable std::mutex mutex_;
  std::map<std::string, uint64_t> counts_;
};

struct Site {
  const WebSettings settings;
  const client::Launcher launcher;
  const Signer signer{settings.token};

  Counters open;       // "connections" and "sockets".
  Counters responses;  // By status.
  Counters visitors;   // The requests and sockets of token holders, by session.
  Counters calls;      // In flight on those sockets, likewise.

  std::mutex admission;            // Of a new session.
  std::set<std::string> starting;  // Those admitted, which the broker may not list yet.
};

// Counts a request of a session's token, so that one visitor cannot take every connection.
Result<std::shared_ptr<void>> AdmitVisitor(Site& site, const std::string& session);

// Writes one line of JSON to stderr, from any thread.
void Log(std::string_view level, std::string_view message, const PackedFields& details = {});

}  // namespace bulkhead::web
