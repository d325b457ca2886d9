// Redis Streams through hiredis. Whatever a client can say at once goes in one write.

#include <hiredis/hiredis.h>
#include <unistd.h>

#include <memory>

#include "base/format.h"
#include "bench/peers/parts.h"

namespace bulkhead::bench {
namespace {

struct StreamEntry {
  std::string id;
  std::string body;
};

class Redis {
 public:
  using Reply = std::unique_ptr<redisReply, decltype(&freeReplyObject)>;

  explicit Redis(const std::string& socket)
      : context_(redisConnectUnix(socket.c_str()), redisFree) {}

  void Queue(const std::vector<std::string_view>& words) {
    texts_.clear();
    lengths_.clear();
    for (const std::string_view word : words) {
      texts_.push_back(word.data());
      lengths_.push_back(word.size());
    }
    redisAppendCommandArgv(context_.get(), static_cast<int>(words.size()), texts_.data(),
                           lengths_.data());
    ++unanswered_;
  }

  // Writes what is queued, checks each reply, and gives the last.
  Result<Reply> Finish() {
    Reply reply(nullptr, freeReplyObject);
    for (; unanswered_ > 0; --unanswered_) {
      void* next = nullptr;
      if (redisGetReply(context_.get(), &next) != REDIS_OK) {
        return Fail(Code::kFailed, "Redis: {}", std::string(context_->errstr));
      }
      reply.reset(static_cast<redisReply*>(next));
      if (reply->type == REDIS_REPLY_ERROR && !Text(reply.get()).starts_with("BUSYGROUP")) {
        return Fail(Code::kFailed, "Redis: {}", Text(reply.get()));
      }
    }
    return reply;
  }

  // The same where the last command reads one stream.
  Result<std::vector<StreamEntry>> FinishReading() {
    BH_ASSIGN(const Reply reply, Finish());
    if (reply->type != REDIS_REPLY_ARRAY) return Error{Code::kFailed, "Redis gave no entries"};
    const redisReply* list = reply->element[0]->element[1];
    std::vector<StreamEntry> entries;
    entries.reserve(list->elements);
    for (size_t i = 0; i < list->elements; ++i) {
      const redisReply* entry = list->element[i];
      entries.push_back({Text(entry->element[0]), Text(entry->element[1]->element[1])});
    }
    return entries;
  }

 private:
  static std::string Text(const redisReply* reply) { return {reply->str, reply->len}; }

  std::unique_ptr<redisContext, decltype(&redisFree)> context_;
  std::vector<const char*> texts_;
  std::vector<size_t> lengths_;
  size_t unanswered_ = 0;
};

// Replies have one reader, so they need no group and no acknowledgement.
Result<void> AskRedis(Redis& redis) {
  std::string last = "0";
  const AskOnce ask = [&](const std::string& request) -> Result<std::string> {
    redis.Queue({"XADD", "jobs", "*", "b", request});
    redis.Queue({"XREAD", "COUNT", "1", "BLOCK", "0", "STREAMS", "replies", last});
    BH_ASSIGN(std::vector<StreamEntry> replies, redis.FinishReading());
    last = std::move(replies.front().id);
    return std::move(replies.front().body);
  };
  return ObeyOrders([&](const ClientOrder& order) { return TimeAsks(order, ask); });
}

void QueueTaking(Redis& redis, std::string_view reader, uint32_t most) {
  redis.Queue({"XREADGROUP", "GROUP", "workers", reader, "COUNT", std::to_string(most), "BLOCK",
               "0", "STREAMS", "jobs", ">"});
}

Result<void> EchoRedis(Redis& redis) {
  BH_TRY(SayReady());
  while (true) {
    QueueTaking(redis, "echo", 1);
    BH_ASSIGN(const std::vector<StreamEntry> requests, redis.FinishReading());
    redis.Queue({"XADD", "replies", "*", "b", EchoOf(requests.front().body)});
    redis.Queue({"XACK", "jobs", "workers", requests.front().id});
  }
}

Result<void> SendToRedis(Redis& redis) {
  const SendBatch send = [&](const std::vector<std::string>& jobs) -> Result<void> {
    for (const std::string& job : jobs) redis.Queue({"XADD", "jobs", "*", "b", job});
    BH_TRY(redis.Finish());
    return {};
  };
  return ObeyOrders([&](const ClientOrder& order) { return SendJobs(order, send); });
}

Result<void> TakeFromRedis(Redis& redis) {
  const std::string reader = std::to_string(getpid());
  const TakeBatch take = [&](uint32_t most) -> Result<std::vector<std::string>> {
    std::vector<std::string> jobs;
    if (most == 0) {
      BH_TRY(redis.Finish());
      return jobs;
    }
    QueueTaking(redis, reader, most);
    BH_ASSIGN(std::vector<StreamEntry> entries, redis.FinishReading());
    std::vector<std::string_view> ack{"XACK", "jobs", "workers"};
    for (StreamEntry& entry : entries) {
      ack.emplace_back(entry.id);
      jobs.push_back(std::move(entry.body));
    }
    redis.Queue(ack);  // It is written with the next command.
    return jobs;
  };
  return ObeyOrders([&](const ClientOrder& order) { return TakeJobs(order, take); });
}

}  // namespace

Result<void> PlayRedis(PeerRole part, const std::string& address) {
  Redis redis(address);
  redis.Queue({"XGROUP", "CREATE", "jobs", "workers", "0", "MKSTREAM"});
  BH_TRY(redis.Finish());
  if (part == PeerRole::kAsker) return AskRedis(redis);
  if (part == PeerRole::kEcho) return EchoRedis(redis);
  if (part == PeerRole::kSender) return SendToRedis(redis);
  if (part == PeerRole::kWorker) return TakeFromRedis(redis);
  return NoSuchPart();
}

}  // namespace bulkhead::bench
