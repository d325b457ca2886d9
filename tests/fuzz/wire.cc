#include "broker/core/session.h"
#include "protocol/artifacts/calls.h"
#include "protocol/wire/dispatch.h"
#include "tests/fuzz/targets.h"
#include "tests/storage/memory_store.h"
#include "topologies/reader.h"

namespace bulkhead::fuzz {
namespace {

constexpr std::string_view kBetweenCalls = "\n--\n";
constexpr std::string_view kTeam = R"(
  agents:
    a: {restart: always, message_timeout: 2s}
    b: {restart: always, attempts: 2}
    pool: {replicas: 0..2}
    once: {fresh: true}
  queues: {jobs: {lease: 1s}}
  topics: [news]
  boards: [notes]
  budget: {chain: 6}
  links: [a <-> b, a -> pool, a -> once, a -> jobs, jobs -> b, jobs -> pool, a -> news, news -> b,
          news -> pool, a <-> notes, b <-> notes, {from: b, to: pool, approve: true}]
)";

// A real core over a store in memory.
class Bench {
 public:
  Bench() {
    Restart();
    session_->Execute(core::OpenSession{false}, now_);
    session_->Execute(core::StartSession{}, now_);
    Settle();
  }

  // Its first byte says who calls and on which connection, or else what happens to them.
  void Play(std::string_view record) {
    const auto choice = static_cast<uint8_t>(record.front());
    const std::vector<core::InstanceRef> lives = session_->view().Lives();
    const size_t who = choice % 8 % (lives.size() + 1);
    const core::LifeId life = who == 0 ? core::kOperatorLife : lives[who - 1].life;
    const core::ConnectionId connection{static_cast<uint64_t>(life) * 2 + choice / 8 % 2};
    if (record.size() > 1) {
      Call(connection, life, record.substr(1));
    } else if (choice < 64) {
      session_->Execute(core::CloseConnection{connection}, now_);
    } else if (choice < 128) {
      session_->Execute(core::EndLife{life, {.how = "exited", .exit_code = 1}}, now_);
    } else if (choice < 192) {
      session_->Execute(core::Tick{}, now_ += std::chrono::seconds(1));
    } else {
      Restart();
    }
    Settle();
  }

  void Restart() {
    static const auto kTopology = std::make_shared<const topologies::Topology>(
        *topologies::Read({std::string(kTeam), "/team.yaml"}, {}));
    const Limits limits{.body = 200, .mailbox_messages = 4, .waiting_calls = 8};
    session_.reset();
    session_ =
        *core::Session::Load(store_, {1, "team", kTopology, ++epoch_, limits, {}, 16, 2}, now_);
  }

 private:
  void Call(core::ConnectionId connection, core::LifeId life, std::string_view frame) {
    const Result<wire::CallHeader> header = wire::Decode<wire::CallHeader>(frame);
    if (!header || !header->id) return;
    wire::DecodeCall<wire::ArtifactCall>(header->op, frame, 8);
    auto command = wire::DecodeCall<wire::AgentCall>(header->op, frame, 8);
    if (!command || !*command) return;
    session_->Apply({connection,
                     life,
                     {},
                     *header->id,
                     header->client,
                     header->done,
                     header->quiet.value_or(false),
                     std::move(**command),
                     frame.size()},
                    now_);
  }

  void Settle() {
    for (bool more = true; std::exchange(more, false);) {
      const core::Effects effects = *session_->TakeEffects();
      store_.Write(effects.batch);
      for (const core::Outgoing& out : effects.outgoing) {
        BH_CHECK(out.frame.empty() || wire::DecodeAnswerHeader(out.frame).ok());
      }
      for (const core::LifeOrder& order : effects.orders) {
        if (order.kind != core::LifeOrder::Kind::kKill) continue;
        session_->Execute(core::EndLife{order.place.life, {}}, now_);
        more = true;
      }
    }
  }

  storage::MemoryStore store_;
  std::unique_ptr<core::Session> session_;
  Instant now_{std::chrono::hours(1)};
  uint32_t epoch_ = 0;
};

}  // namespace

// No run of calls may break an invariant of the core, or leave it a ledger that it cannot load.
void Wire(std::string_view input) {
  Bench bench;
  while (!input.empty()) {
    const std::string_view record = input.substr(0, input.find(kBetweenCalls));
    input.remove_prefix(std::min(input.size(), record.size() + kBetweenCalls.size()));
    if (!record.empty()) bench.Play(record);
  }
  bench.Restart();
}

}  // namespace bulkhead::fuzz
