#pragma once

// The real service on a loop of its own, reached by real channels.

#include <condition_variable>
#include <deque>
#include <future>
#include <mutex>
#include <set>
#include <thread>

#include "agentlink/artifact/transfer.h"
#include "agentlink/channel/channel.h"
#include "broker/artifacts/connection.h"
#include "broker/artifacts/service.h"
#include "protocol/artifacts/calls.h"
#include "tests/base/trees.h"

namespace bulkhead::artifacts {

// What the broker's core keeps for a session.
struct Session {
  std::string name;
  uint64_t limit = kGiB;
  bool durable = false;
  std::map<std::string, Artifact> stored;
};

class AgentGrants : public CallerGrants {
 public:
  explicit AgentGrants(Session& session) : session_(session) {}

  std::optional<Artifact> Find(const std::string& ref) override {
    return granted_.contains(ref) ? std::optional(session_.stored.at(ref)) : std::nullopt;
  }
  Task<Result<void>> Record(Artifact artifact) override {
    session_.stored[artifact.ref] = artifact;
    granted_.insert(artifact.ref);
    co_return {};
  }
  uint64_t Room() override {
    uint64_t room = session_.limit;
    for (const auto& [ref, artifact] : session_.stored) room -= artifact.cost;
    return room;
  }
  std::string session() const override { return session_.name; }
  bool durable() const override { return session_.durable; }
  bool sandboxed() const override { return true; }

 private:
  Session& session_;
  std::set<std::string> granted_;
};

inline void OnLoop(Loop& loop, const std::function<void()>& task) {
  std::promise<void> finished;
  loop.Post([&] {
    task();
    finished.set_value();
  });
  finished.get_future().wait();
}

// Stands where the gate would.
class Line : public agentlink::Transport {
 public:
  Line(Loop& loop, ArtifactService& service, Session& session)
      : loop_(loop), service_(service), grants_(std::make_shared<AgentGrants>(session)) {}
  ~Line() override {
    OnLoop(loop_, [&] { connection_.reset(); });
  }

  Result<void> Connect() override {
    OnLoop(loop_, [&] { connection_.emplace(service_, [] {}); });
    answers_.clear();
    return {};
  }

  void Send(std::string_view frame) override {
    const auto header = *wire::Decode<wire::CallHeader>(frame);
    if (!IsArtifactOp(header.op)) return;
    sent += frame.size();
    OnLoop(loop_, [&] {
      connection_->Handle(header.op, header.id, frame, grants_, [this](std::string answer, bool) {
        const std::scoped_lock lock(mutex_);
        answers_.push_back(std::move(answer));
        answered_.notify_one();
      });
    });
  }

  void Flush(agentlink::Deadline /*deadline*/) override {}

  Event Receive(std::string& frame, agentlink::Deadline /*deadline*/,
                std::span<const int> /*wake*/) override {
    std::unique_lock lock(mutex_);
    answered_.wait(lock, [&] { return !answers_.empty(); });
    if (--answers_until_break == 0) return Event::kClosed;
    frame = std::move(answers_.front());
    answers_.pop_front();
    return Event::kFrame;
  }

  size_t sent = 0;
  int answers_until_break = -1;  // That answer is lost with the connection.

 private:
  Loop& loop_;
  ArtifactService& service_;
  std::shared_ptr<CallerGrants> grants_;
  std::optional<ArtifactConnection> connection_;
  std::mutex mutex_;
  std::condition_variable answered_;
  std::deque<std::string> answers_;
};

struct Agent {
  explicit Agent(std::unique_ptr<Line> own) : line(*own), channel(std::move(own), {}) {}

  Line& line;
  agentlink::Channel channel;
};

class ServiceTest : public artifact::ScratchTest {
 protected:
  ~ServiceTest() override {
    OnLoop(loop_, [&] { service_.reset(); });
    loop_.Stop();
    thread_.join();
  }

  Agent Join(Session& session) { return Agent(std::make_unique<Line>(loop_, *service_, session)); }

  // Keeps what `session_` refers to.
  Result<void> Collect() {
    const auto live = [this] {
      std::vector<std::string> refs;
      refs.reserve(session_.stored.size());
      for (const auto& [ref, artifact] : session_.stored) refs.push_back(ref);
      return refs;
    };
    std::promise<Result<void>> done;
    std::future<Result<void>> result = done.get_future();
    OnLoop(loop_,
           [&] { service_->tasks().Spawn(Relay(service_->Collect(live), std::move(done))); });
    return result.get();
  }

  static Task<> Relay(Promise<Result<void>> collected, std::promise<Result<void>> done) {
    done.set_value(co_await collected);
  }

  Session session_{"one"};
  Loop loop_;
  std::unique_ptr<ArtifactService> service_ =
      *ArtifactService::Open(loop_, scratch_ / "store", {.tree_entries = 2000});
  std::thread thread_{[this] { loop_.Run(); }};
};

}  // namespace bulkhead::artifacts
