#include "broker/sandboxes/providers/call.h"

namespace bulkhead::providers {
namespace {

Task<> GatherFrom(Loop& loop, ProviderProgram& program, int fd) {
  if (fd < 0) co_return;
  Watch watch(loop, fd);
  do {
    co_await watch.Readable();
  } while (program.Gather(fd));
}

Task<> StopWhen(AsyncEvent& cancel, std::function<void(Error)> stop) {
  co_await cancel.Wait();
  stop(Cancelled());
}

}  // namespace

Task<ProviderOutcome> CallProgram(Loop& loop, ProviderInvocation invocation,
                                  ProviderCallOptions options) {
  invocation.streams = options.on_stream != nullptr;
  invocation.spawned = options.spawned;
  const auto start = [invocation] { return ProviderProgram::Start(invocation); };
  Result<ProviderProgram> program = co_await loop.Offload(start);
  if (!program) co_return ProviderOutcome{program.error()};

  std::optional<Error> stopped;
  const auto stop = [&](Error why) {
    if (!stopped) stopped = std::move(why);
    program->Kill();
  };
  TaskGroup beside;
  beside.Spawn(GatherFrom(loop, *program, program->output()));
  beside.Spawn(GatherFrom(loop, *program, program->errors()));
  if (options.cancel != nullptr) beside.Spawn(StopWhen(*options.cancel, stop));
  Timer deadline(loop);
  if (options.timeout) {
    deadline.Set(*options.timeout, [&] { stop(Overran(invocation.verb, *options.timeout)); });
  }
  if (options.on_stream && !stopped) options.on_stream(program->TakeStream());

  Watch process(loop, program->process());
  co_await process.Readable();
  Result<std::string> printed = program->Conclude();
  if (stopped && !printed && printed.error().code == Code::kDead) printed = *stopped;
  co_return ProviderOutcome{std::move(printed), true, stopped.has_value()};
}

}  // namespace bulkhead::providers
