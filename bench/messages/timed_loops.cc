#include "bench/messages/timed_loops.h"

#include <sys/prctl.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <ctime>
#include <thread>

namespace bulkhead::bench {
namespace {

using std::chrono::nanoseconds;
using std::chrono::steady_clock;

int64_t OwnCpuTime() {
  timespec time{};
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
  return time.tv_sec * 1'000'000'000 + time.tv_nsec;
}

// Different for each number, with no pattern that a sum could cancel.
uint64_t Scrambled(uint64_t number) {
  constexpr uint64_t kOdd = 0x9e3779b97f4a7c15;  // 2^64 over the golden ratio.
  number = (number + 1) * kOdd;
  number = (number ^ (number >> 32)) * kOdd;
  return number ^ (number >> 29);
}

Result<int64_t> CpuTimeOfBothEnds(const AskOnce& ask) {
  BH_ASSIGN(const std::string echo, ask(""));
  return OwnCpuTime() + std::strtoll(echo.c_str(), nullptr, 10);
}

}  // namespace

std::string NumberedPayload(uint64_t number, size_t size) {
  std::string bytes(size + sizeof number, '\0');
  for (size_t at = 0; at < size; at += sizeof number, number = Scrambled(number)) {
    std::memcpy(&bytes[at], &number, sizeof number);
  }
  bytes.resize(size);
  return bytes;
}

std::string EchoOf(std::string_view request) {
  return request.empty() ? std::to_string(OwnCpuTime()) : std::string(request);
}

Result<ClientResult> TimeAsks(const ClientOrder& order, const AskOnce& ask) {
  prctl(PR_SET_TIMERSLACK, 1);  // Or else each sleep may end 50 us late.
  ClientResult outcome;
  outcome.nanoseconds.reserve(order.count);
  BH_ASSIGN(const int64_t cpu_before, CpuTimeOfBothEnds(ask));
  const steady_clock::time_point began = steady_clock::now();
  for (uint64_t i = 0; i < order.count; ++i) {
    const std::string payload = NumberedPayload(order.first + i, order.size);
    steady_clock::time_point due = steady_clock::now();
    if (order.rate != 0) {
      due = began + nanoseconds((i + 1) * 1'000'000'000 / order.rate);
      std::this_thread::sleep_until(due);
    }
    BH_ASSIGN(const std::string echo, ask(payload));
    outcome.nanoseconds.push_back(nanoseconds(steady_clock::now() - due).count());
    if (echo != payload) return Error{Code::kFailed, "a reply differs from what was sent"};
  }
  BH_ASSIGN(const int64_t cpu_after, CpuTimeOfBothEnds(ask));
  outcome.cpu_ns = cpu_after - cpu_before;
  return outcome;
}

Result<ClientResult> SendJobs(const ClientOrder& order, const SendBatch& send) {
  std::this_thread::sleep_for(nanoseconds(order.delay_ns));
  ClientResult outcome{.cpu_ns = -OwnCpuTime()};
  std::vector<std::string> jobs;
  for (uint64_t done = 0; done < order.count; jobs.clear()) {
    for (; done < order.count && jobs.size() < order.batch; ++done) {
      jobs.push_back(NumberedPayload(order.first + done, order.size));
      outcome.checksum += Scrambled(order.first + done);
    }
    BH_TRY(send(jobs));
  }
  outcome.cpu_ns += OwnCpuTime();
  return outcome;
}

Result<ClientResult> TakeJobs(const ClientOrder& order, const TakeBatch& take) {
  ClientResult outcome{.cpu_ns = -OwnCpuTime()};
  for (uint64_t done = 0; done < order.count;) {
    BH_ASSIGN(const std::vector<std::string> jobs, take(std::min(order.batch, order.count - done)));
    if (jobs.empty()) return Error{Code::kFailed, "a job that was sent never came"};
    for (const std::string& job : jobs) {
      uint64_t number = 0;
      std::memcpy(&number, job.data(), std::min(job.size(), sizeof number));
      if (job != NumberedPayload(number, order.size)) {
        return Error{Code::kFailed, "a job differs from what was sent"};
      }
      outcome.checksum += Scrambled(number);
    }
    done += jobs.size();
  }
  BH_TRY(take(0));
  outcome.cpu_ns += OwnCpuTime();
  return outcome;
}

}  // namespace bulkhead::bench
