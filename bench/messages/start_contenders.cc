#include "bench/messages/start_contenders.h"

#include <algorithm>
#include <sstream>

#include "base/format.h"
#include "base/spawn.h"
#include "base/text.h"
#include "base/units.h"
#include "bench/machine.h"
#include "bench/options.h"

namespace bulkhead::bench {
namespace {

std::string AboutPair(std::string_view client) {
  if (client == "python") return "Bulkhead, Python, the blocking client";
  if (client == "typescript") return "Bulkhead, the TypeScript client on Node";
  return Format("Bulkhead, C++, {} transport", client == "zmq" ? "cppzmq" : "direct");
}

std::string InYaml(const fs::path& path) { return QuoteJson(path.native()); }

// The agent's keys in the topology.
std::string KeysOf(std::string_view client, std::string_view role, const Conditions& conditions,
                   const fs::path& node_modules) {
  const std::string scripts = InYaml(PrivateFolder() / "bench");
  if (client == "python") {
    return Format("run: [python3, bench/agent.py, {}{}], files: [{}]", role,
                  conditions.core ? ", --pin" : "", scripts);
  }
  if (client == "typescript") {
    return Format(
        "run: [{}node, bench/agent.mjs, {}], files: [{}], "
        "mounts: [{{from: {}, to: /node_modules}}]",
        conditions.core ? Format("taskset, -c, {}, ", *conditions.core) : "", role, scripts,
        InYaml(node_modules));
  }
  return "run: " + RunRole(role, conditions, client == "zmq");
}

// scripts/peers fills the folder beside this program.
Result<std::string> FindPeerProgram(std::string_view name, std::string_view fix) {
  const fs::path program =
      FindOnPath(name, Format("{}:{}/peers:/usr/sbin", SearchPath(""), ProgramFolder().native()));
  if (!program.empty()) return program.native();
  return Fail(Code::kNotFound, "{} is not on PATH; {}", name, fix);
}

// Starts a peer's server, and its clients from bench/peers.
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

Result<Conditions> Conditions::Set(const cli::Arguments& arguments, bool pin) {
  Conditions conditions{.sandbox = arguments.Find("--sandbox").value_or("bubblewrap"),
                        .setup = SandboxSetup::Of(arguments)};
  BH_ASSIGN(conditions.durability, DurabilityOf(arguments));
  BH_ASSIGN(conditions.repeats, NumberOf(arguments, "--repeats", 5, 1, 1000));
  const Result<uint64_t> size = ParseSize(arguments.Find("--size").value_or("128"));
  if (!size || *size < kSmallestBody || *size > kMiB) {
    return Fail(Code::kInvalid, "--size is from {} to 1MiB", kSmallestBody);
  }
  conditions.body_bytes = *size;
  if (pin) {
    BH_ASSIGN(conditions.core, PinToOneCore());
  }
  return conditions;
}

std::string Conditions::ToString() const {
  return Format("{} bytes, durability {}, {}, {}", body_bytes, durability, sandbox,
                core ? Format("pinned to core {}", *core) : "not pinned");
}

uint64_t Conditions::Affordable(uint64_t usual) const {
  return std::min(usual, 32 * kMiB / body_bytes);
}

std::vector<cli::Parameter> WithConditions(std::vector<cli::Parameter> own) {
  using cli::Parameter;
  own.insert(
      own.end(),
      {Parameter::Option("--repeats", "N", "Repeats, over which the spread is given (5)"),
       Parameter::Option("--size", "SIZE", "Of each body (128)"), DurabilityParameter(),
       SandboxSetup::SandboxParameter(), SandboxSetup::TemplateParameter(), JsonParameter()});
  return own;
}

Result<std::vector<std::string>> NamesOf(const cli::Arguments& arguments, std::string_view option,
                                         std::string_view usual,
                                         const std::vector<std::string>& known) {
  std::istringstream list(arguments.Find(option).value_or(std::string(usual)));
  std::vector<std::string> names;
  if (list.view() == "none") return names;
  for (std::string name; std::getline(list, name, ',');) {
    if (std::ranges::count(known, name) == 0) {
      return Fail(Code::kInvalid, "{} has no '{}'; it is none, or some of: {}", option,
                  Excerpt(name), Join(known));
    }
    if (std::ranges::count(names, name) == 0) names.push_back(name);
  }
  return names;
}

std::string RunRole(std::string_view role, const Conditions& conditions, bool zmq) {
  return Format("[./bulkhead-bench, agent, {}{}{}]", role, zmq ? ", --zmq" : "",
                conditions.core ? ", --pin" : "");
}

Result<void> AddPairs(TestBroker& test_broker, const std::vector<std::string>& clients,
                      const Conditions& conditions, const fs::path& node_modules,
                      Contenders& started) {
  if (clients.empty()) return {};
  BH_ASSIGN(const pid_t broker, test_broker.BrokerPid());
  const auto meter = std::make_shared<CpuMeter>(broker);
  std::string agents;
  std::string links;
  for (const std::string& client : clients) {
    Contender& contender = started.contenders.emplace_back();
    contender.info = {.name = client, .keeps = conditions.durability, .about = AboutPair(client)};
    contender.middle = meter;
    contender.senders.push_back(AgentClient(test_broker, client + "_asker"));
    for (const char* role : {"asker", "echo"}) {
      agents +=
          Format("  {}_{}: {{{}}}\n", client, role, KeysOf(client, role, conditions, node_modules));
    }
    links += Format("  - {0}_asker -> {0}_echo\n", client);
  }
  return test_broker.Up(conditions.durability, Format("agents:\n{}links:\n{}", agents, links));
}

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
