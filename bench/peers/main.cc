// A program of its own, so that bulkhead-bench needs no peer's library in a sandbox.

#include <iostream>
#include <map>

#include "base/cli/output.h"
#include "bench/peers/parts.h"
#include "protocol/wire/json.h"

namespace bulkhead::bench {

Result<void> SayReady(std::string_view line) { return cli::PrintLine(line); }

Result<void> ObeyOrders(const std::function<Result<ClientResult>(const ClientOrder&)>& carry_out) {
  BH_TRY(SayReady());
  for (std::string line; std::getline(std::cin, line);) {
    BH_ASSIGN(const std::string packed, cli::JsonToPacked(line));
    BH_ASSIGN(const ClientOrder order, wire::Decode<ClientOrder>(packed));
    BH_ASSIGN(const ClientResult outcome, carry_out(order));
    BH_TRY(cli::PrintLine(cli::ToJson(outcome)));
  }
  return {};
}

namespace {

Result<void> Play(const std::vector<std::string>& words) {
  const std::map<std::string, decltype(&PlayFloor)> peers{{"floor", PlayFloor},
                                                          {"router", PlayRouter},
                                                          {"redis", PlayRedis},
                                                          {"nats", PlayNats},
                                                          {"jetstream", PlayJetStream}};
  const std::map<std::string, PeerRole> parts{{"middle", PeerRole::kMiddle},
                                              {"asker", PeerRole::kAsker},
                                              {"echo", PeerRole::kEcho},
                                              {"sender", PeerRole::kSender},
                                              {"worker", PeerRole::kWorker}};
  if (words.size() != 4 || !peers.contains(words[1]) || !parts.contains(words[2])) {
    return Error{Code::kInvalid,
                 "this takes PEER PART ADDRESS; run bulkhead-bench, which starts it"};
  }
  return peers.at(words[1])(parts.at(words[2]), words[3]);
}

}  // namespace
}  // namespace bulkhead::bench

int main(int argc, char** argv) {
  const bulkhead::Result<void> played = bulkhead::bench::Play({argv, argv + argc});
  if (played) return 0;
  bulkhead::cli::NoteError(played.error());
  return bulkhead::ExitCodeFor(played.error().code);
}
