// The routes that run a command in a sandbox. Nothing that it prints is trusted.

#include "agentlink/cli/browsing.h"
#include "base/format.h"
#include "base/text.h"
#include "frontends/web/handlers.h"
#include "protocol/link/command_io.h"

namespace bulkhead::web {
namespace {

constexpr size_t kMostOutput = 4 * kMiB;

using OutputSink = std::function<Result<void>(std::string_view)>;
using CommandEnd = control::ExecRead::Answer;  // With all of its stderr, and none of its stdout.

Result<void> AppendOutput(std::string& all, std::string_view piece) {
  if (all.append(piece).size() <= kMostOutput) return {};
  return Fail(Code::kTooLarge, "the command printed over {}; run it on the session's socket",
              FormatSize(kMostOutput));
}

Result<CommandEnd> RunToEnd(RouteRequest& request, const control::Exec& exec, std::string input,
                            const OutputSink& out) {
  WebCaller& caller = request.caller;
  ClientStream& client = request.exchange.stream();
  BH_ASSIGN(const auto started, caller.Await(exec, client));
  caller.Start(control::ExecWrite{started.exec, {std::move(input)}, true},
               [](const Answered&) { return Result<void>(); });  // The next read tells why.
  CommandEnd end;
  while (!end.exit_code) {
    BH_ASSIGN(const auto read, caller.Await(control::ExecRead{started.exec}, client));
    BH_TRY(AppendOutput(end.err.data, read.err.data));
    if (!read.out.data.empty()) BH_TRY(out(read.out.data));
    end.exit_code = read.exit_code;
    end.timed_out = read.timed_out;
  }
  return end;
}

// Runs `argv`, which looks at that place.
Result<void> Browse(RouteRequest& request, const AgentPath& place,
                    const std::vector<std::string>& argv, const OutputSink& out) {
  BH_TRY(request.caller.NeedToSee(place.agent));
  if (place.path.data.find('\0') != std::string::npos) {
    return Error{Code::kInvalid, "a path cannot have a NUL"};
  }
  const control::Exec exec{.agent = place.agent, .argv = supervisor::AsBytes(argv)};
  BH_ASSIGN(const CommandEnd end, RunToEnd(request, exec, "", out));
  if (end.exit_code == 0) return {};
  return Fail(end.exit_code == ExitCodeFor(Code::kInvalid) ? Code::kInvalid : Code::kNotFound,
              "in {}: {}", place.agent,
              Excerpt(end.err.data.substr(0, end.err.data.find('\n')), 300));
}

}  // namespace

Result<control::Exec> PrepareExec(const WebCaller& caller, const ExecRequest& request) {
  BH_TRY(caller.NeedToSee(request.agent));
  control::Exec exec{.agent = request.agent,
                     .argv = request.argv,
                     .shell = request.shell,
                     .kill_after_ms = request.timeout_ms};
  if (request.terminal) exec.terminal = {*request.terminal, "xterm-256color"};
  return exec;
}

Result<ExecToEnd::Answer> Handle(RouteRequest& request, const ExecToEnd& wanted) {
  BH_ASSIGN(std::string input, TextOrBase64("input", wanted.input, wanted.input_base64));
  BH_ASSIGN(const control::Exec exec, PrepareExec(request.caller, wanted));
  std::string out;
  BH_ASSIGN(const CommandEnd end, RunToEnd(request, exec, std::move(input),
                                           [&](auto piece) { return AppendOutput(out, piece); }));
  return ExecToEnd::Answer{*end.exit_code, wire::Body::Of(out), wire::Body::Of(end.err.data),
                           end.timed_out};
}

Result<ListFiles::Answer> Handle(RouteRequest& request, const ListFiles& place) {
  std::string packed;
  BH_TRY(Browse(request, place, cli::ListFolderCommand(place.path.data),
                [&](std::string_view piece) { return AppendOutput(packed, piece); }));
  const auto listing = wire::Decode<cli::FolderListing>(packed, {.strict = true, .nesting = 1});
  if (!listing || !std::all_of(listing->entries.begin(), listing->entries.end(),
                               [](const auto& entry) { return entry.name.bytes().has_value(); })) {
    return Error{Code::kFailed, "what the sandbox sent is not a list of files"};
  }
  return *listing;
}

Result<void> Handle(RouteRequest& request, const DownloadFile& place) {
  HttpExchange& exchange = request.exchange;
  const std::string& path = place.path.data;
  const OutputSink send = [&](std::string_view piece) -> Result<void> {
    if (exchange.status() == 0) {
      BH_TRY(exchange.BeginDownload(path.substr(path.rfind('/') + 1), std::nullopt));
    }
    return exchange.Write(piece);
  };
  BH_TRY(Browse(request, place, cli::PrintFileCommand(path), send));
  BH_TRY(send(""));  // An empty file has begun nothing yet.
  return exchange.End();
}

}  // namespace bulkhead::web
