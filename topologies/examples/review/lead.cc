// The lead of the review: shares a folder with every analyst that it is linked to, and merges their
// answers into one report.

#include <cstdio>
#include <sstream>
#include <string>
#include <vector>

#include "agentlink/client/client.h"
#include "base/fd.h"
#include "base/format.h"
#include "base/text.h"
#include "base/units.h"

namespace bulkhead {
namespace {

using agentlink::Attachment;
using agentlink::Client;
using agentlink::Message;
using agentlink::Reply;

// What an analyst found is indented as code, so nothing in the folder can become markup.
Result<std::string> Details(Client& client, const Attachment& file) {
  BH_TRY(client.Get(file, "details"));
  BH_ASSIGN(const std::string content, ReadFile("details", file.size));
  std::string text = Format("\n### {}\n\n", file.name);
  std::istringstream lines(content);
  for (std::string line; std::getline(lines, line);) text += "    " + Printable(line) + "\n";
  return text;
}

std::string Headline(const Reply& reply) {
  if (!reply.ok) return "FAILED: " + reply.error.value_or("see its output");
  const std::string_view body = reply.body.bytes().value_or("");
  return Printable(body.substr(0, body.find('\n')));
}

Result<wire::Respond> Review(Client& client, const Message& request) {
  if (request.artifacts.size() != 1) {
    return wire::Respond{.message = request.id, .error = "give it one folder, with --attach"};
  }
  const Attachment& folder = request.artifacts[0];

  // Attaching the ref passes the folder on, though the lead never fetches it.
  BH_ASSIGN(wire::Whoami::Answer self, client.Whoami());
  std::vector<wire::Peer>& analysts = self.send_to;
  std::erase_if(analysts, [](const wire::Peer& peer) { return peer.kind != "agent"; });
  std::vector<agentlink::MessageId> asked;
  for (const wire::Peer& analyst : analysts) {
    BH_ASSIGN(asked.emplace_back(),
              client.AskDetached({.to = analyst.name, .artifacts = {folder}}));
  }
  std::puts(Format("shared {} ({}) with {} analysts", folder.name, FormatSize(folder.size),
                   analysts.size())
                .c_str());
  std::fflush(stdout);
  BH_ASSIGN(const std::vector<Reply> replies, client.Wait(asked));

  wire::Respond answer{.message = request.id};
  std::string summary;
  std::string sections;
  for (size_t i = 0; i < replies.size(); ++i) {
    const std::string heading = analysts[i].description.value_or(analysts[i].name);
    summary += Format("- {}: {}\n", heading, Headline(replies[i]));
    sections += Format("\n## {}\n\n{}\n", heading, Headline(replies[i]));
    if (!replies[i].ok) answer.error = analysts[i].name + " failed, so the report is incomplete";
    for (const Attachment& file : replies[i].artifacts) {
      if (file.size == 0) continue;
      BH_ASSIGN(const std::string details, Details(client, file));
      sections += details;
    }
  }
  const std::string report =
      Format("# Review of {}\n\n{}{}", Printable(folder.name), summary, sections);
  BH_TRY(ReplaceFile("report.md", report, /*sync=*/false));
  BH_ASSIGN(answer.artifacts.emplace_back(), client.Put("report.md"));
  answer.body = agentlink::Body::Of(summary);
  return answer;
}

Result<void> Serve() {
  BH_ASSIGN(Client client, Client::Connect({.transport = agentlink::TransportKind::kZmq}));
  while (true) {
    BH_ASSIGN(const std::vector<Message> requests, client.Recv());
    for (const Message& request : requests) {
      BH_ASSIGN(const wire::Respond answer, Review(client, request));
      BH_TRY(client.Respond(answer));
    }
  }
}

}  // namespace
}  // namespace bulkhead

int main() {
  std::fprintf(stderr, "%s\n", bulkhead::Serve().error().message.c_str());
  return 1;
}
