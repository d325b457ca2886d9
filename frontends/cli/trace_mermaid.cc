#include <cctype>
#include <map>
#include <utility>

#include "base/format.h"
#include "base/text.h"
#include "frontends/cli/describe.h"
#include "frontends/cli/trace_formats.h"
#include "protocol/wire/codec.h"

namespace bulkhead::cli {
namespace {

// Mermaid reads markup, directives, comments and mathematics in a label, so all but the plainest
// characters are written as its entity codes.
std::string MermaidText(std::string_view bytes) {
  const std::string text = Printable(bytes);
  std::string safe;
  for (size_t i = 0; i < text.size();) {
    uint32_t code = static_cast<uint8_t>(text[i++]);
    const int following = code >= 0xf0 ? 3 : code >= 0xe0 ? 2 : code >= 0xc0 ? 1 : 0;
    if (following > 0) code &= 0x3fU >> following;
    for (int n = 0; n < following; ++n) code = code << 6 | (text[i++] & 0x3f);
    const char letter = static_cast<char>(code);
    const bool plain =
        following == 0 && (std::isalnum(letter) != 0 ||
                           std::string_view(" .,-/?!").find(letter) != std::string::npos);
    safe += plain ? std::string(1, letter) : Format("#{};", code);
  }
  return safe;
}

class MermaidDiagram : public TraceFormat {
 public:
  Result<std::string> Add(std::string_view packed) override {
    BH_ASSIGN(const auto header, wire::Decode<core::EventHeader>(packed));
    const std::string_view event = header.event;
    if (event == core::Sent::kEvent) {
      BH_ASSIGN(const auto sent, wire::Decode<core::Sent>(packed));
      addresses_[sent.id] = sent.to;
      Draw(sent.from, sent.request ? "->>" : "-)", sent.to,
           sent.id.ToString() + ' ' + DescribeContent(sent.body, sent.artifacts));
    } else if (event == core::Delivered::kEvent) {
      BH_ASSIGN(const auto delivered, wire::Decode<core::Delivered>(packed));
      DrawDelivery(delivered);
    } else if (event == "replied" || event == "failed" || event == "dead" || event == "cancelled") {
      BH_ASSIGN(const auto settled, wire::Decode<core::Settled>(packed));
      const std::string content = DescribeContent(settled.body, settled.artifacts);
      const std::string why = Excerpt(settled.error.value_or(std::string(event)));
      const bool ok = event == "replied" && settled.ok;
      Draw(settled.from.empty() ? settled.address : settled.from, ok ? "-->>" : "--x", settled.to,
           settled.id.ToString() + ' ' + (ok ? content : why + ' ' + content));
    } else if (event == core::BoardWritten::kEvent) {
      BH_ASSIGN(const auto written, wire::Decode<core::BoardWritten>(packed));
      Draw(written.by, "-)", written.board,
           written.deleted.value_or(false)
               ? "delete " + Excerpt(written.key)
               : Format("set {} to {}", Excerpt(written.key),
                        DescribeContent(written.value, written.artifacts)));
    } else if (event == core::Denied::kEvent) {
      BH_ASSIGN(const auto denied, wire::Decode<core::Denied>(packed));
      const std::string who = Participant(denied.from);
      lines_ += Format("  Note over {}: denied, {}\n", who, MermaidText(Excerpt(denied.error)));
    }
    return std::exchange(lines_, {});
  }

  std::string Finish() override { return lines_; }

 private:
  // A name such as `end` is Mermaid syntax.
  std::string Participant(const std::string& name) {
    const auto [entry, added] = participants_.emplace(name, participants_.size());
    if (added) lines_ += Format("  participant p{} as {}\n", entry->second, MermaidText(name));
    return Format("p{}", entry->second);
  }

  void Draw(const std::string& from, std::string_view arrow, const std::string& to,
            std::string_view label) {
    const std::string left = Participant(from);
    const std::string right = Participant(to);
    label = label.substr(0, label.find_last_not_of(' ') + 1);
    lines_ += Format("  {}{}{}: {}\n", left, arrow, right, MermaidText(label));
  }

  // The second leg of a message to a queue, a topic or a group of replicas.
  void DrawDelivery(const core::Delivered& delivered) {
    const wire::MessageId id = delivered.copy_of.value_or(delivered.id);
    const auto address = addresses_.find(id);
    if (address == addresses_.end() || address->second == delivered.to) return;
    Draw(address->second, "--)", delivered.to, id.ToString());
  }

  std::string lines_ = "sequenceDiagram\n";
  std::map<std::string, size_t> participants_;
  std::map<wire::MessageId, std::string> addresses_;
};

}  // namespace

std::unique_ptr<TraceFormat> MermaidFormat() { return std::make_unique<MermaidDiagram>(); }

}  // namespace bulkhead::cli
