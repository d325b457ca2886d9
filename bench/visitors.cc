#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <latch>
#include <thread>

#include "base/fd.h"
#include "base/format.h"
#include "base/process.h"
#include "base/text.h"
#include "bench/commands.h"
#include "bench/machine.h"
#include "bench/options.h"
#include "bench/test_broker.h"
#include "broker/keeper/keeper.h"
#include "protocol/wire/json.h"

namespace bulkhead::bench {
namespace {

template <class T>
Result<T> FromJson(std::string_view text) {
  BH_ASSIGN(const std::string packed, cli::JsonToPacked(text));
  return wire::Decode<T>(packed);
}

constexpr char kTextFrame = '\x81';
constexpr char kPingFrame = '\x89';
constexpr char kPongFrame = '\x8a';

// One connection, with as much of HTTP and WebSocket as it takes to call `bulkhead web` on the
// loopback. A wait of over kHangTimeout fails.
class WebClient {
 public:
  static Result<WebClient> Connect(uint16_t port, std::string token) {
    Fd fd(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    const sockaddr_in address{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
    const timeval timeout{std::chrono::duration_cast<std::chrono::seconds>(kHangTimeout).count(),
                          0};
    const int on = 1;
    setsockopt(fd.get(), SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
    setsockopt(fd.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    if (connect(fd.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
      return FailErrno("cannot reach the web server");
    }
    return WebClient(std::move(fd), std::move(token));
  }

  // Gives the body of a success, and closes the connection.
  Result<std::string> Post(const std::string& path, const std::string& json) {
    BH_TRY(WriteAll(socket_.get(),
                    Format("POST {} HTTP/1.0\r\nHost: localhost\r\nAuthorization: Bearer {}\r\n"
                           "Content-Length: {}\r\n\r\n{}",
                           path, token_, json.size(), json)));
    std::string response;
    while (const Result<std::string> byte = Take(1)) response += *byte;
    socket_.Reset();
    std::string body = response.substr(std::min(response.find('{'), response.size()));
    if (response.starts_with("HTTP/1.1 2")) return body;
    return Fail(Code::kFailed, "POST {} failed: {}", path, Excerpt(body, 500));
  }

  Result<void> Upgrade(const std::string& path) {
    BH_TRY(WriteAll(socket_.get(),
                    Format("GET {}?token={} HTTP/1.1\r\nHost: localhost\r\nConnection: Upgrade\r\n"
                           "Upgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
                           "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n",
                           path, token_)));
    std::string head;
    while (!head.ends_with("\r\n\r\n")) {
      BH_ASSIGN(const std::string byte, Take(1));
      head += byte;
    }
    if (head.starts_with("HTTP/1.1 101")) return {};
    return Fail(Code::kDenied, "the socket was refused: {}", Excerpt(head, 12));
  }

  // Of less than 64 KiB.
  Result<void> Send(std::string_view text) { return SendFrame(kTextFrame, text); }

  Result<std::string> Receive() {
    while (true) {
      BH_ASSIGN(const std::string head, Take(2));
      size_t size = static_cast<uint8_t>(head[1]);
      if (size >= 126) {
        BH_ASSIGN(const std::string digits, Take(size == 126 ? 2 : 8));
        size = 0;
        for (const char digit : digits) size = size << 8 | static_cast<uint8_t>(digit);
      }
      BH_ASSIGN(std::string payload, Take(size));
      if (head[0] == kTextFrame) return payload;
      if (head[0] != kPingFrame) return Error{Code::kFailed, "the web server closed the socket"};
      BH_TRY(SendFrame(kPongFrame, payload));
    }
  }

 private:
  WebClient(Fd socket, std::string token) : socket_(std::move(socket)), token_(std::move(token)) {}

  Result<std::string> Take(size_t count) {
    std::string bytes(count, '\0');
    if (count > 0 && recv(socket_.get(), bytes.data(), count, MSG_WAITALL) != std::ssize(bytes)) {
      return Error{Code::kFailed, "the web server closed the connection, or did not answer"};
    }
    return bytes;
  }

  Result<void> SendFrame(char kind, std::string_view payload) {
    const size_t size = payload.size();
    std::string frame = {kind, static_cast<char>(0x80 | std::min<size_t>(size, 126))};
    if (size >= 126) frame += {static_cast<char>(size >> 8), static_cast<char>(size)};
    return WriteAll(socket_.get(), frame.append(4, '\0').append(payload));  // A mask of zeros.
  }

  Fd socket_;
  std::string token_;
};

// The front prints its visitor's mark, and then the message that came by way of the back.
constexpr std::string_view kVisitTopology = R"yaml(
params: {mark: null}
agents:
  front:
    run: echo $MARK; agentlink ask back "$(agentlink recv)" | tee kept; exec sleep infinity
    env: {MARK: {param: mark}}
  back: {run: [agentlink, serve, --, sh, -c, "cat; echo"]}
links: [front -> back]
)yaml";

class WebServer {
 public:
  ~WebServer() {
    if (pid_ == 0) return;
    kill(pid_, SIGTERM);
    waitpid(pid_, nullptr, 0);
  }

  Result<void> Start(const client::Launcher& launcher, const std::string& topology,
                     uint64_t visitors) {
    BH_ASSIGN(Pipe out, MakePipe());
    BH_ASSIGN(pid_, client::SpawnApart(launcher.home(),
                                       launcher.broker_program().replace_filename("bulkhead"),
                                       {"bulkhead", "web", "--listen", "127.0.0.1:0", "--topology",
                                        topology, "--max-sessions", std::to_string(visitors),
                                        "--max-connections", std::to_string(4 * visitors)},
                                       {kDevNull, out.write.get(), kDevNull}));
    out.write.Reset();
    std::string link;
    for (char letter = 0; read(out.read.get(), &letter, 1) == 1 && letter != '\n';) link += letter;
    if (link.empty())
      return Error{Code::kFailed, "`bulkhead web` did not start; run it to see why"};
    port = static_cast<uint16_t>(std::stoi(link.substr(link.rfind(':') + 1)));
    token = link.substr(link.find('=') + 1);
    return {};
  }

  template <class Answer>
  Result<Answer> Post(const std::string& path, const std::string& json) const {
    BH_ASSIGN(WebClient client, WebClient::Connect(port, token));
    BH_ASSIGN(const std::string body, client.Post(path, json));
    return FromJson<Answer>(body);
  }

  uint16_t port = 0;
  std::string token;

 private:
  pid_t pid_ = 0;
};

struct MintedToken {
  std::string token;

  BH_FIELDS(token)
};

struct Visitor {
  // Starts a session and opens its socket, as a site's server and then its page would.
  Result<void> Arrive(const WebServer& web) {
    const Clock::time_point began = Clock::now();
    BH_ASSIGN(
        const auto started,
        web.Post<control::Up::Answer>(
            "/v1/sessions",
            Format(R"({{"topology":"visit","params":{{"mark":"{}"}},"linger_ms":0}})", mark)));
    path = "/v1/sessions/" + started.session.name;
    for (const control::AgentInfo& agent : started.session.agents) {
      if (const auto process = IdentifyProcess(agent.pid.value_or(0)))
        sandboxes.push_back(*process);
    }
    if (sandboxes.size() != 2) return Error{Code::kFailed, "a visitor's agent did not start"};
    BH_ASSIGN(const auto minted,
              web.Post<MintedToken>(path + "/tokens", R"({"send_to":["front"],"see":["front"]})"));
    token = minted.token;
    BH_ASSIGN(socket, WebClient::Connect(web.port, token));
    BH_TRY(socket->Upgrade(path + "/socket"));
    BH_TRY(socket->Send(R"({"id":1,"op":"logs","follow":true})"));
    BH_TRY(Expect(mark + '\n'));
    first_output = Clock::now() - began;
    return {};
  }

  // Sends a message while all the other visitors are there too, and tries a neighbour's session.
  Result<void> Talk(const WebServer& web, const Visitor& neighbour) {
    BH_TRY(socket->Send(Format(R"({{"id":2,"op":"send","to":"front","body":"from-{}"}})", mark)));
    BH_TRY(Expect(Format("from-{}\n", mark)));
    if (&neighbour == this) return {};
    BH_ASSIGN(WebClient stray, WebClient::Connect(web.port, token));
    if (!stray.Upgrade(neighbour.path + "/socket")) return {};
    return Error{Code::kFailed, "a visitor's token opened another's session"};
  }

  Result<void> Expect(const std::string& wanted) {
    std::string seen;
    while (seen.size() < wanted.size()) {
      BH_ASSIGN(const std::string frame, socket->Receive());
      BH_ASSIGN(const auto header, FromJson<wire::AnswerHeader>(frame));
      if (header.error) return header.error->ToError();
      BH_ASSIGN(const auto page, FromJson<control::Logs::Answer>(frame));
      for (const control::Output& output : page.output) seen += output.data.data;
    }
    if (seen == wanted) return {};
    return Fail(Code::kFailed, "a visitor saw \"{}\", not \"{}\"", Excerpt(seen), Excerpt(wanted));
  }

  std::string mark = RandomHex(8);
  std::string path;
  std::string token;
  std::vector<ProcessId> sandboxes;
  std::optional<WebClient> socket;
  Clock::duration first_output{};
  Result<void> outcome;
};

Result<void> VisitAtOnce(const WebServer& web, std::vector<Visitor>& visitors) {
  std::latch arrived(std::ssize(visitors));
  std::vector<std::jthread> threads;
  threads.reserve(visitors.size());
  for (size_t i = 0; i < visitors.size(); ++i) {
    threads.emplace_back([&, i] {
      Visitor& visitor = visitors[i];
      visitor.outcome = visitor.Arrive(web);
      arrived.arrive_and_wait();
      if (visitor.outcome) visitor.outcome = visitor.Talk(web, visitors[(i + 1) % visitors.size()]);
    });
  }
  threads.clear();
  for (const Visitor& visitor : visitors) BH_TRY(visitor.outcome);
  return {};
}

// Describes something that the visitors have left behind, or returns an empty string.
Result<std::string> WhatIsLeft(TestBroker& test_broker, const Home& home,
                               const std::vector<Visitor>& visitors) {
  BH_ASSIGN(const auto status, test_broker.Call(control::BrokerStatus{}));
  if (status.sessions > 0) return Format("{} sessions", status.sessions);
  std::error_code error;
  if (!fs::is_empty(home.sessions(), error)) return "files in " + home.sessions().string();
  for (const Visitor& visitor : visitors) {
    for (const ProcessId& sandbox : visitor.sandboxes) {
      const Fd process = OpenProcess(sandbox);
      pollfd ended{process.get(), POLLIN, 0};
      if (process && poll(&ended, 1, 0) == 0) return "a sandbox of " + visitor.path;
    }
  }
  return std::string();
}

struct VisitorsReport {
  std::string ToString() const {
    return Format(
        "{} visitors at once, with two sandboxes each; each saw its own output and no other\n\n"
        "until the first output: p50 {:.0f} ms, slowest {:.0f} ms\n"
        "from their leaving until no session, sandbox or file of theirs is left: {:.0f} ms\n",
        visitors, first_output_p50_ms, first_output_max_ms, removal_ms);
  }

  uint64_t visitors = 0;
  double first_output_p50_ms = 0;
  double first_output_max_ms = 0;
  double removal_ms = 0;
  MachineInfo machine = MachineInfo::Describe();

  BH_FIELDS(visitors, first_output_p50_ms, first_output_max_ms, removal_ms, machine)
};

Result<int> Visitors(const cli::Arguments& arguments) {
  VisitorsReport report;
  BH_ASSIGN(report.visitors, NumberOf(arguments, "--count", 100, 1, 1000));
  BH_ASSIGN(const std::unique_ptr<TestBroker> test_broker, TestBroker::Start());
  BH_ASSIGN(const client::Launcher launcher, client::Launcher::Find());
  const fs::path topology = test_broker->scratch() / "visit.yaml";
  BH_TRY(ReplaceFile(topology, kVisitTopology, /*sync=*/false));
  WebServer web;
  BH_TRY(web.Start(launcher, topology, report.visitors));
  std::vector<Visitor> visitors(report.visitors);
  BH_TRY(VisitAtOnce(web, visitors));

  Latencies latencies;
  const Clock::time_point left_at = Clock::now();
  for (Visitor& visitor : visitors) {
    latencies.Add(visitor.first_output);
    visitor.socket.reset();
  }
  while (true) {
    BH_ASSIGN(const std::string left, WhatIsLeft(*test_broker, launcher.home(), visitors));
    if (left.empty()) break;
    if (Clock::now() - left_at > kHangTimeout) return Fail(Code::kFailed, "left behind: {}", left);
    BH_TRY(test_broker->Pause(Duration(5)));
  }
  report.removal_ms = Rounded(std::chrono::duration<double>(Clock::now() - left_at).count() * 1000);
  report.first_output_p50_ms = Rounded(latencies.Percentile(50) / 1000);
  report.first_output_max_ms = Rounded(latencies.Percentile(100) / 1000);
  return cli::ZeroOrError(PrintReport(arguments, report));
}

}  // namespace

cli::Command VisitorsCommand() {
  return {.name = "visitors",
          .summary = "Times a crowd that each get a team through `bulkhead web`",
          .details = "Checks that each sees only its own output, and that nothing of it is left.",
          .example = "bulkhead-bench visitors --count 100",
          .parameters = {cli::Parameter::Option("--count", "N", "Visitors (100)"), JsonParameter()},
          .run = Visitors};
}

}  // namespace bulkhead::bench
