#include <charconv>

#include "agentlink/supervisor/loopback.h"
#include "base/cli/output.h"
#include "base/format.h"
#include "base/text.h"
#include "frontends/cli/commands.h"
#include "frontends/cli/connect.h"
#include "frontends/cli/forwarder.h"
#include "frontends/cli/interruption.h"

namespace bulkhead::cli {
namespace {

struct PortPair {
  std::optional<uint16_t> local;
  uint16_t inside = 0;
};

std::optional<uint16_t> ParsePort(std::string_view text) {
  uint16_t port = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), port);
  return error == std::errc() && end == text.end() ? std::optional(port) : std::nullopt;
}

Result<PortPair> ParsePorts(std::string_view text) {
  const size_t colon = text.find(':');
  const bool has_local = colon != std::string_view::npos;
  const PortPair ports{has_local ? ParsePort(text.substr(0, colon)) : std::nullopt,
                       ParsePort(has_local ? text.substr(colon + 1) : text).value_or(0)};
  if (ports.inside != 0 && ports.local.has_value() == has_local) return ports;
  return Fail(Code::kInvalid,
              "\"{}\" is not PORT or LOCAL:PORT; a port is from 1 to 65535, and LOCAL may be 0 for "
              "any free one",
              Excerpt(text));
}

// On the host's loopback, the server's own port would lead back here.
Result<std::vector<Fd>> Listen(const PortPair& ports, bool on_host) {
  if (!ports.local) {
    auto same = supervisor::ListenOnLoopback(on_host ? 0 : ports.inside);
    return same ? std::move(same) : supervisor::ListenOnLoopback(0);
  }
  if (on_host && ports.local == ports.inside) {
    return Error{Code::kInvalid, "the agent has no sandbox, so that port is already the host's"};
  }
  auto listeners = supervisor::ListenOnLoopback(*ports.local);
  if (listeners) return listeners;
  return Fail(Code::kFailed, "{}; choose another, or 0:{} for any free one",
              listeners.error().message, ports.inside);
}

Result<int> Forward(const Arguments& arguments) {
  const std::string& agent = arguments.Text("AGENT");
  BH_ASSIGN(const PortPair ports, ParsePorts(arguments.Text("PORT")));
  BH_ASSIGN(const Interruption interruption, Interruption::Catch());
  BH_ASSIGN(const auto channel, ConnectAsOperator(arguments));
  BH_ASSIGN(const auto checked, channel->Call(control::DialCheck{agent}));
  BH_ASSIGN(std::vector<Fd> listeners, Listen(ports, checked.on_host));
  BH_TRY(PrintLine(Format("127.0.0.1:{}", supervisor::PortOf(listeners[0]))));
  Note(Format("forwarding to port {} of {}; Ctrl-C stops it", ports.inside, agent));
  BH_TRY(Forwarder(*channel, std::move(listeners), {agent, ports.inside}).Run(interruption.fd()));
  return 0;
}

}  // namespace

Command ForwardCommand() {
  return {
      .name = "forward",
      .summary = "Reach a server that an agent runs",
      .details =
          "Listens on the host's loopback, prints the address, and goes on until Ctrl-C. "
          "Without LOCAL it takes the same port if it can, and otherwise any free one.",
      .example = "bulkhead forward review coder 8000\nbulkhead forward review coder 9000:8000",
      .parameters = {SessionParameter(), Parameter::Positional("AGENT", "The agent or instance"),
                     Parameter::Positional("PORT", "The server's port, or LOCAL:PORT")},
      .run = Forward};
}

}  // namespace bulkhead::cli
