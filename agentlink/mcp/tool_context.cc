#include "agentlink/mcp/tool_context.h"

#include <algorithm>

#include "base/format.h"
#include "base/text.h"
#include "base/units.h"

namespace bulkhead::mcp {
namespace {

constexpr size_t kMostPeersDescribed = 40;

std::string DescribePeer(const wire::Peer& peer) {
  std::vector<std::string> traits;
  if (peer.kind == "queue") traits.emplace_back("a queue: one of its readers gets each message");
  if (peer.kind == "topic") traits.emplace_back("a topic: all its readers get it; cannot be asked");
  if (peer.kind == "operator") traits.emplace_back("whoever started the team");
  if (peer.description) traits.push_back(Excerpt(*peer.description, 400));
  if (!peer.replies.value_or(true)) traits.emplace_back("cannot be asked");
  if (!peer.artifacts.value_or(true)) traits.emplace_back("no attachments");
  if (peer.max_size) traits.push_back("at most " + FormatSize(*peer.max_size));
  if (peer.approve) traits.emplace_back("a person approves each message");
  if (peer.templates) traits.push_back("templates: " + Join(*peer.templates));
  return traits.empty() ? peer.name : Format("{} ({})", peer.name, Join(traits, "; "));
}

void AddMailSummary(const ToolCall& call, ToolResult& report) {
  const auto count = call.broker.Call<wire::Whoami, wire::MailCount>({});
  Result<ReceivedMessages::Outstanding> outstanding = call.received.ListOutstanding(call.broker);
  if (!count || !outstanding) {
    const bool never_started = !count && count.error().code == Code::kNotFound;
    report.Json("mail_waiting", never_started ? "0" : "null");
    return;
  }
  std::erase_if(outstanding->unseen,
                [&](wire::MessageId id) { return std::ranges::count(call.shown, id) > 0; });
  report.Number("mail_waiting", static_cast<int64_t>(count->mail + outstanding->unseen.size()));
  if (!outstanding->to_answer.empty()) report.Ids("to_answer", outstanding->to_answer);
  if (!outstanding->awaited.empty()) report.Ids("awaiting", outstanding->awaited);
}

}  // namespace

ToolContext::ToolContext(Connect connect, Files files, std::vector<SessionAccess> teams,
                         std::optional<ServedMessage> turn)
    : channels_(std::move(connect)),
      files_(std::move(files)),
      teams_(std::move(teams)),
      turn_(std::move(turn)) {
  for (const SessionAccess& team : teams_) received_.emplace_back(channels_, team.session);
}

Tool ToolContext::Define(Tool tool, Action action) {
  if (teams_.front().session) {
    ToolField field{.name = "team", .help = "Which team.", .required = teams_.size() > 1};
    for (const SessionAccess& team : teams_) field.choices.push_back(team.name);
    tool.fields.insert(tool.fields.begin(), std::move(field));
  }
  tool.run = [this, action = std::move(action)](const ToolRequest& request) {
    return Run(request, action);
  };
  return tool;
}

Answer ToolContext::Run(const ToolRequest& request, const Action& action) {
  auto team = std::ranges::find(teams_, request.arguments.Text("team"), &SessionAccess::name);
  if (team == teams_.end()) team = teams_.begin();
  const Result<ChannelPool::Loan> channel = channels_.Borrow(team->session);
  if (!channel) return Answer::Of(channel.error());
  agentlink::Channel::StallListener listener;
  if (request.progress) {
    listener = [tell = request.progress](auto, const wire::Stall& stall) { tell(stall.message); };
  }
  (*channel)->OnStall(std::move(listener));
  ToolCall call{.context = *this,
                .request = request,
                .arguments = request.arguments,
                .team = *team,
                .received = received_[team - teams_.begin()],
                .broker = BrokerConnection(**channel, request.answer_by, request.abandoned)};
  Result<ToolResult> report = request.problem ? *request.problem : action(call);
  if (!report && team->session) {
    const auto known = call.broker.Call(wire::Whoami{});
    const bool is_down = report.error().code == Code::kStopped ||
                         (report.error().code == Code::kNotFound && !known &&
                          report.error().message == known.error().message);
    if (is_down) report = Fail(Code::kStopped, "{} is not running; call `up` first", team->name);
  }
  Answer answer = report ? Answer{std::move(*report)} : Answer::Of(report.error());
  AddMailSummary(call, answer.report);
  return answer;
}

std::string ToolContext::DescribePeers(std::vector<wire::Peer> SessionAccess::*side,
                                       bool boards) const {
  std::vector<std::string> lists;
  for (const SessionAccess& team : teams_) {
    std::vector<std::string> peers;
    for (const wire::Peer& peer : team.*side) {
      if (peer.kind != "service" && (peer.kind == "board") == boards) {
        peers.push_back(DescribePeer(peer));
      }
    }
    if (const size_t count = peers.size(); count > kMostPeersDescribed) {
      peers.resize(kMostPeersDescribed);
      peers.push_back(Format("and {} more", count - kMostPeersDescribed));
    }
    if (peers.empty()) continue;
    lists.push_back((teams_.size() > 1 ? Format("in {}: ", team.name) : "") + Join(peers));
  }
  return Join(lists, "; ");
}

std::vector<ToolField> WithAttachments(const ToolContext& context, std::vector<ToolField> fields) {
  fields.push_back({"attach", ToolField::Type::kTexts, context.files().DescribeAttachable()});
  fields.push_back(
      {"gitignore", ToolField::Type::kFlag, "Leave what git ignores out of attached folders."});
  return fields;
}

Result<std::vector<wire::Attachment>> StoreAttached(const ToolCall& call) {
  auto attachments = call.context.files().Attach(
      call.broker.channel(), call.arguments.List("attach"), call.arguments.Has("gitignore"));
  // The model would never learn that the message went, and would send it again.
  if (attachments && !attachments->empty() &&
      (call.broker.IsAbandoned() || agentlink::MillisecondsUntil(call.request.wait_until) == 0)) {
    return Error{Code::kTimeout,
                 "storing the attachments took all of this call's time, and nothing was sent; "
                 "call again, which is quicker now that they are stored"};
  }
  return attachments;
}

}  // namespace bulkhead::mcp
