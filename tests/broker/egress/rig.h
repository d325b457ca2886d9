#pragma once

// A gateway on a running loop, with the test playing both the agent and a server on loopback. Every
// name resolves to that server, so nothing can be sent elsewhere whatever the gateway decides.

#include <gmock/gmock.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <future>
#include <thread>

#include "base/format.h"
#include "broker/egress/gateway.h"

namespace bulkhead::egress {

inline constexpr int kPatienceMs = 30'000;

inline bool IsReady(int fd, short event, int wait_ms) {
  pollfd entry{.fd = fd, .events = event};
  return poll(&entry, 1, wait_ms) == 1;
}

struct Peer {
  void Send(std::string_view bytes) const { EXPECT_TRUE(WriteAll(fd.get(), bytes)); }
  void EndWriting() const { shutdown(fd.get(), SHUT_WR); }

  // Up to and with `mark`, or all until the end if that is empty.
  std::string Until(std::string_view mark) const {
    std::string text;
    while (mark.empty() || !text.ends_with(mark)) {
      if (!IsReady(fd.get(), POLLIN, kPatienceMs)) return text + "(stalled)";
      char byte = 0;
      if (recv(fd.get(), &byte, 1, 0) != 1) break;
      text += byte;
    }
    return text;
  }
  std::string Head() const { return Until("\r\n\r\n"); }
  std::string Rest() const { return Until(""); }

  Fd fd;
};

inline std::pair<Peer, Fd> SocketPair() {
  std::array<int, 2> ends{};
  BH_CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) == 0);
  return {Peer{Fd(ends[0])}, Fd(ends[1])};
}

class Rig : public testing::Test {
 protected:
  static constexpr const char* kSecret = "sk-0123456789";

  Rig() {
    sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    auto* generic = reinterpret_cast<sockaddr*>(&address);
    BH_CHECK(bind(listener.get(), generic, size) == 0 && listen(listener.get(), 16) == 0 &&
             getsockname(listener.get(), generic, &size) == 0);
    port = ntohs(address.sin_port);
    const std::vector<std::string> loopback = {"127.0.0.1"};
    topology.agents = {{.name = "a"}};
    topology.services = {
        {.name = "web", .hosts = {{"*.web.test", port}}, .addresses = loopback},
        {.name = "rebound", .hosts = {{"rebound.test", port}}},
        {.name = "db", .tcp = topologies::Endpoint{"db.test", port}, .addresses = loopback},
        {.name = "model",
         .url = topologies::Url{false, {"model.test", port}, "/v1"},
         .addresses = loopback,
         .headers = {{"x-api-key", "", "KEY"}}},
    };
    for (const auto& service : topology.services) topology.links.push_back({"a", service.name});
    options.instance = "a.0";
    options.record = [this](const NetworkEvent& event) { events_.push_back(event); };
    options.resolve = [count = lookups](const std::string&) {
      ++*count;
      return std::vector{*Address::Parse("127.0.0.1")};
    };
  }

  ~Rig() override {
    OnLoop([&] { gateway.reset(); });
    loop_.Post([&] { loop_.Stop(); });
    thread_.join();
  }

  void OnLoop(const std::function<void()>& task) {
    const auto done = std::make_shared<std::promise<void>>();
    loop_.Post([&task, done] {
      task();
      done->set_value();
    });
    done->get_future().wait();
  }

  NetworkPlan plan() const { return *PlanFor(topology, topology.agents[0], ""); }

  // To the port of a service or agent, or to the proxy.
  Peer Open(const std::string& to = "") {
    auto ends = SocketPair();
    OnLoop([&] {
      if (!gateway) gateway.emplace(loop_, options, plan(), SecretValues{{"KEY", kSecret}});
      for (const auto& [number, service_port] : plan().service_ports) {
        if (service_port.to == to) gateway->Accept(number, std::move(ends.second));
      }
    });
    return std::move(ends.first);
  }

  Peer Ask(const std::string& to, std::string_view request) {
    Peer agent = Open(to);
    agent.Send(request);
    return agent;
  }

  Peer Server() const {
    BH_CHECK(IsReady(listener.get(), POLLIN, kPatienceMs));
    return {Fd(accept(listener.get(), nullptr, nullptr))};
  }
  bool ServerWasReached() const { return IsReady(listener.get(), POLLIN, 0); }

  void Update(const std::string& secret = kSecret) {
    OnLoop([&] { gateway->Update(plan(), {{"KEY", secret}}); });
  }

  Traffic traffic() {
    Traffic result;
    OnLoop([&] { result = gateway->traffic(); });
    return result;
  }

  bool Eventually(const std::function<bool()>& condition) {
    const auto give_up = std::chrono::steady_clock::now() + Duration(kPatienceMs);
    while (!condition()) {
      if (std::chrono::steady_clock::now() > give_up) return false;
      std::this_thread::yield();
    }
    return true;
  }

  template <class Kind>
  std::vector<Kind> Recorded() {
    std::vector<Kind> found;
    OnLoop([&] {
      for (const NetworkEvent& event : events_) {
        if (const auto* wanted = std::get_if<Kind>(&event)) found.push_back(*wanted);
      }
    });
    return found;
  }

  Fd listener{socket(AF_INET, SOCK_STREAM, 0)};
  uint16_t port = 0;
  topologies::Topology topology;
  GatewayOptions options;  // May be changed before the first connection.
  std::shared_ptr<std::atomic<int>> lookups = std::make_shared<std::atomic<int>>();
  std::optional<Gateway> gateway;

 private:
  std::vector<NetworkEvent> events_;
  Loop loop_;
  std::thread thread_{[this] { loop_.Run(); }};
};

}  // namespace bulkhead::egress
