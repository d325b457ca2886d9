#include "agentlink/cli/message_output.h"

#include <unistd.h>

#include <utility>

#include "base/cli/output.h"
#include "base/format.h"
#include "base/text.h"
#include "protocol/wire/json.h"

namespace bulkhead::cli {

BodyPrinter::BodyPrinter() : terminal_(isatty(STDOUT_FILENO) != 0) {}

Result<void> BodyPrinter::Write(std::string_view piece) {
  if (!terminal_ || piece.empty()) return Print(piece);
  std::string text = std::move(partial_.append(piece));
  mid_line_ = !text.ends_with('\n');
  partial_ = text.substr(text.size() - UnfinishedBytes(text));
  text.resize(text.size() - partial_.size());
  return Print(PrintableLines(text));
}

Result<void> BodyPrinter::End() {
  if (!std::exchange(mid_line_, false)) return {};
  return PrintLine(Printable(std::exchange(partial_, {})));
}

std::string BodyText(const wire::Body& body) {
  const std::optional<std::string_view> bytes = body.bytes();
  return bytes ? std::string(*bytes) : ValueToJson(body) + "\n";
}

Result<void> PrintBody(const wire::Body& body) {
  BodyPrinter printer;
  BH_TRY(printer.Write(BodyText(body)));
  return printer.End();
}

std::string DescribeExit(std::optional<int32_t> exit_code, std::optional<int32_t> signal) {
  if (signal) return Format("was killed by signal {}", *signal);
  if (exit_code.value_or(0) != 0) return Format("exited with code {}", *exit_code);
  return "";
}

std::string DescribeFailure(const wire::Reply& reply) {
  std::string how = DescribeExit(reply.exit_code, reply.signal);
  const std::string error = reply.error.value_or("");
  if (error.find(how) != std::string::npos) {
    how = error;
  } else if (!error.empty()) {
    how += ": " + error;
  }
  if (how.empty()) how = NameOf(reply.ended);
  return Format("{} to {} failed: {}", reply.id.ToString(), reply.from, how);
}

}  // namespace bulkhead::cli
