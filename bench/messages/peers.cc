// Starts the peers' servers, and their clients from bench/peers.

#include <unistd.h>

#include "base/format.h"
#include "base/spawn.h"
#include "base/units.h"
#include "bench/machine.h"
#include "bench/messages/start_contenders.h"

namespace bulkhead::bench {
namespace {

namespace fs = std::filesystem;

// scripts/peers fills the folder beside this program.
Result<std::string> FindPeerProgram(std::string_view name, std::string_view fix) {
  const fs::path program =
      FindOnPath(name, Format("{}:{}/peers:/usr/sbin", SearchPath(""), ProgramFolder().native()));
  if (!program.empty()) return program.native();
  return Fail(Code::kNotFound, "{} is not on PATH; {}", name, fix);
}

class PeerStarter {
 public:
  PeerStarter(TestBroker& test_broker, const std::string& name, const Conditions& conditions)
      : test_broker_(test_broker), disk_(conditions.durability == "disk") {
    contender_.info = {.name = name, .peer = true, .keeps = "nothing"};
    client_ = {PrivateFolder() / "bulkhead-bench-peer", name};
  }

  Result<Contender> Start(uint64_t workers_each) {
    BH_TRY(StartServer());
    contender_.middle = std::make_shared<CpuMeter>(contender_.servers.front()->pid());
    if (workers_each == 0) {
      BH_ASSIGN(contender_.servers.emplace_back(), StartPart("echo"));
      BH_ASSIGN(auto asker, StartPart("asker"));
      contender_.senders.push_back(ProcessClient(std::move(asker)));
    }
    for (uint64_t i = 0; i < workers_each; ++i) {
      BH_ASSIGN(auto worker, StartPart("worker"));
      contender_.workers.push_back(ProcessClient(std::move(worker)));
      BH_ASSIGN(auto sender, StartPart("sender"));
      contender_.senders.push_back(ProcessClient(std::move(sender)));
    }
    return std::move(contender_);
  }

 private:
  Result<void> StartServer() {
    const std::string& name = contender_.info.name;
    if (name == "redis") return StartRedis();
    if (name == "nats" || name == "jetstream") return StartNats(name == "jetstream");
    if (name == "autogen") {
      BH_ASSIGN(const std::string python,
                FindPeerProgram("autogen-python", "run scripts/peers autogen"));
      client_ = {python, "-B", PrivateFolder() / "bench/autogen_peer.py"};
    }
    address_ = name + ".socket";
    BH_ASSIGN(contender_.servers.emplace_back(), StartPart("middle"));
    contender_.info.about = greeting_ + ", storing nothing";
    return contender_.servers.back()->Await(
        [&] { return fs::exists(test_broker_.scratch() / address_); });
  }

  Result<void> StartRedis() {
    BH_ASSIGN(const std::string program, FindPeerProgram("redis-server", "run scripts/peers"));
    BH_ASSIGN(const std::string version, VersionOf(program, "v="));
    address_ = "redis.socket";
    const std::string sync = disk_ ? "always" : "everysec";
    BH_ASSIGN(contender_.servers.emplace_back(),
              PeerProcess::Start(test_broker_,
                                 {program, "--port", "0", "--unixsocket", address_, "--save", "",
                                  "--appendonly", "yes", "--appendfsync", sync,
                                  "--auto-aof-rewrite-percentage", "0", "--loglevel", "warning"}));
    contender_.info.keeps = disk_ ? "disk" : "process";
    contender_.info.about =
        Format("Redis {} Streams, consumer groups, Unix socket, appendfsync {}", version, sync);
    return contender_.servers.back()->Await(
        [&] { return ConnectUnix(test_broker_.scratch() / address_).ok(); });
  }

  Result<void> StartNats(bool jetstream) {
    BH_ASSIGN(const std::string program, FindPeerProgram("nats-server", "run scripts/peers"));
    BH_ASSIGN(const std::string version, VersionOf(program, " v"));
    ContenderInfo& info = contender_.info;
    std::string config = "listen: \"127.0.0.1:-1\"\nports_file_dir: \".\"\nmax_payload: 2MB\n";
    info.about = Format("NATS {} core, loopback, storing nothing", version);
    if (jetstream) {
      const bool can_sync = strverscmp(version.c_str(), "2.10") >= 0;
      const std::string sync = Format("sync_interval: \"{}\"", disk_ ? "always" : "1s");
      config += Format("jetstream {{\nstore_dir: \".\"\n{}\n}}\n", can_sync ? sync : "");
      info.keeps = disk_ && can_sync ? "disk" : "process";
      info.about = Format("NATS {} JetStream, file store, loopback, {}", version,
                          can_sync ? sync : "syncs every 2 minutes (2.10 can sync more)");
    }
    const fs::path file = test_broker_.scratch() / (info.name + ".conf");
    BH_TRY(ReplaceFile(file, config, /*sync=*/false));
    BH_ASSIGN(contender_.servers.emplace_back(),
              PeerProcess::Start(test_broker_, {program, "-c", file}));
    PeerProcess& server = *contender_.servers.back();
    const fs::path ports = test_broker_.scratch() / Format("nats-server_{}.ports", server.pid());
    return server.Await([&] {
      const Result<std::string> text = ReadFile(ports, kMiB);
      const size_t url = text ? text->find("nats://127.0.0.1:") : std::string::npos;
      if (url != std::string::npos) address_ = text->substr(url, text->find('"', url) - url);
      return !address_.empty();
    });
  }

  // The word that follows `marker` in what --version prints.
  Result<std::string> VersionOf(const std::string& program, std::string_view marker) {
    BH_ASSIGN(const auto process, PeerProcess::Start(test_broker_, {program, "--version"}));
    BH_ASSIGN(std::string line, process->ReadLine());
    const size_t at = line.find(marker);
    if (at == std::string::npos) return Fail(Code::kFailed, "{} gives no version", program);
    line.erase(0, at + marker.size());
    return line.substr(0, line.find(' '));
  }

  // A part prints one line when it is ready.
  Result<std::unique_ptr<PeerProcess>> StartPart(const std::string& part) {
    std::vector<std::string> words = client_;
    words.insert(words.end(), {part, address_});
    BH_ASSIGN(auto process, PeerProcess::Start(test_broker_, std::move(words)));
    BH_ASSIGN(greeting_, process->ReadLine());
    return process;
  }

  TestBroker& test_broker_;
  const bool disk_;
  Contender contender_;
  std::vector<std::string> client_;  // The command that plays a part.
  std::string address_;
  std::string greeting_;
};

}  // namespace

Result<void> AddPeers(TestBroker& test_broker, const std::vector<std::string>& names,
                      const Conditions& conditions, uint64_t workers_each, Contenders& started) {
  for (const std::string& name : names) {
    Result<Contender> peer = PeerStarter(test_broker, name, conditions).Start(workers_each);
    if (peer) {
      started.contenders.push_back(std::move(*peer));
    } else if (peer.error().code == Code::kCancelled) {
      return peer.error();
    } else {
      started.absent.push_back({name, peer.error().message});
    }
  }
  return {};
}

}  // namespace bulkhead::bench
