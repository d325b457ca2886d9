#include "broker/artifacts/connection.h"

#include <algorithm>
#include <deque>
#include <map>
#include <utility>
#include <variant>

#include "base/format.h"
#include "broker/artifacts/service.h"
#include "protocol/artifacts/calls.h"
#include "protocol/wire/codec.h"
#include "protocol/wire/dispatch.h"
#include "protocol/wire/envelope.h"
#include "storage/blobs/upload.h"

namespace bulkhead::artifacts {
namespace {

using storage::StoredArtifact;
using wire::ArtifactKind;

constexpr size_t kMaxWaitingCalls = 4;
constexpr size_t kMaxWaitingBytes = 2 * kMiB;
constexpr size_t kMaxUploads = 4;

// Even the smallest artifact takes a block of the disk.
uint64_t Cost(uint64_t stream_length) { return std::max(stream_length, 4 * kKiB); }

struct QueuedArtifactCall {
  template <class Fields>
  std::string Answer(const Fields& fields) const {
    return wire::Encode(wire::AnswerHeader{id}, fields);
  }

  std::optional<uint64_t> id;
  Result<wire::ArtifactCall> op;
  size_t frame_size = 0;
  std::shared_ptr<CallerGrants> grants;
  ArtifactConnection::Respond respond;
};

// The store is not consulted, so neither the words nor the time depend on what it holds.
Result<StoredArtifact> FindGranted(CallerGrants& grants, const std::string& ref) {
  BH_ASSIGN(const artifact::Digest digest, artifact::ParseRef(ref));
  const std::optional<Artifact> found = grants.Find(ref);
  if (!found) {
    return Fail(Code::kDenied,
                "no grant for {}; knowing a ref is not enough, so ask whoever has it to attach it "
                "to a message",
                ref);
  }
  return StoredArtifact{digest, found->kind, found->size};
}

}  // namespace

struct WaitingArtifactCalls {
  bool is_full() const { return calls.size() >= kMaxWaitingCalls || bytes >= kMaxWaitingBytes; }

  std::deque<QueuedArtifactCall> calls;
  size_t bytes = 0;
  bool is_closed = false;
  AsyncEvent changed;
};

namespace {

// Serves one call at a time, so work off the loop has the connection's uploads to itself. That work
// comes in short jobs, between which other connections get their turn.
class ArtifactCallServer {
 public:
  static Task<> Run(ArtifactService& service, std::shared_ptr<WaitingArtifactCalls> waiting,
                    std::function<void()> on_ready) {
    ArtifactCallServer server(service, *waiting);
    while (!waiting->is_closed) {
      if (waiting->calls.empty()) co_await waiting->changed.Wait();
      co_await service.loop().Yield();
      if (waiting->is_closed) break;
      const bool was_full = waiting->is_full();
      QueuedArtifactCall call = std::move(waiting->calls.front());
      waiting->calls.pop_front();
      waiting->bytes -= call.frame_size;
      if (was_full && !waiting->is_full()) on_ready();
      co_await server.Answer(call);
    }
    while (!server.uploads_.empty()) co_await server.Drop(server.uploads_.begin()->first);
  }

 private:
  struct OpenUpload {
    OpenUpload(const ArtifactService& service, ArtifactKind kind, std::string in_session)
        : upload(service.blobs(), kind, service.limits().tree_entries),
          session(std::move(in_session)) {}

    storage::Upload upload;
    std::string session;
    uint64_t reserved = 0;
    std::optional<storage::ReusableRanges> reusable;  // It pins the blobs that the sender skips.
    std::shared_ptr<storage::ArtifactPin> pin;
  };
  using UploadPtr = std::shared_ptr<OpenUpload>;
  using Frame = Result<std::string>;

  ArtifactCallServer(ArtifactService& service, const WaitingArtifactCalls& waiting)
      : service_(service), waiting_(waiting) {}

  Task<> Answer(QueuedArtifactCall& call) {
    if (!call.op) co_return Respond(call, call.op.error());
    Task<Frame> serving = std::visit([&](auto& op) { return Serve(call, op); }, *call.op);
    Frame answer = co_await std::move(serving);
    const auto* put = std::get_if<wire::Put>(&*call.op);
    if (!answer && put != nullptr) co_await Drop(put->upload);
    Respond(call, std::move(answer));
  }

  void Respond(const QueuedArtifactCall& call, Frame answer) const {
    if (!answer && answer.error().code == Code::kStorage) LogStorageError(answer.error());
    if (waiting_.is_closed) return;
    if (!answer) return call.respond(wire::EncodeFailure(call.id, answer.error()), /*ok=*/false);
    call.respond(std::move(*answer), /*ok=*/true);
  }

  Task<Frame> Serve(const QueuedArtifactCall& call, wire::Put& put) {
    CallerGrants& grants = *call.grants;
    if (put.offset == 0) co_await Drop(put.upload);
    BH_CO_ASSIGN(const UploadPtr open, UploadFor(put, grants.session()));
    const bool was_planned = open->upload.planned();
    // A piece that is anywhere else is refused, or skips within what the manifest reserved.
    const uint64_t length = was_planned ? 0 : open->upload.position() + put.data.data.size();
    const uint64_t cost = Cost(std::max(length, put.total.value_or(0)));
    BH_CO_TRY(service_.Reserve(grants, open->reserved, cost));
    auto write = [open, offset = put.offset, data = std::move(put.data.data)] {
      return open->upload.Write(offset, data);
    };
    BH_CO_TRY(co_await service_.Offload(std::move(write)));
    BH_CO_TRY(service_.Reserve(grants, open->reserved, Cost(open->upload.length())));

    wire::Put::Answer answer;
    if (!put.more) {
      BH_CO_ASSIGN(const Artifact artifact, co_await Publish(open, grants));
      DiscardLater(put.upload);
      answer = {artifact.ref, artifact.size, artifact.kind};
    } else if (!was_planned && open->upload.planned()) {
      BH_CO_TRY(co_await OfferToSkip(open, grants, answer));
    }
    co_return call.Answer(answer);
  }

  Result<UploadPtr> UploadFor(const wire::Put& put, std::string session) {
    if (put.offset > 0) {
      const auto found = uploads_.find(put.upload);
      if (found != uploads_.end() && found->second->session == session) return found->second;
      return Fail(Code::kNotFound,
                  "this connection has no upload {}: it failed, or the connection broke; start "
                  "again from offset 0",
                  put.upload);
    }
    if (put.more && uploads_.size() >= kMaxUploads) {
      return Fail(Code::kTooLarge,
                  "a connection has at most {} unfinished uploads; finish or abort one",
                  kMaxUploads);
    }
    return uploads_[put.upload] =
               std::make_shared<OpenUpload>(service_, put.kind, std::move(session));
  }

  // Once a tree's manifest has come: finds the parts of it that the sender is granted already.
  Task<Result<void>> OfferToSkip(UploadPtr open, CallerGrants& grants, wire::Put::Answer& answer) {
    open->reusable.emplace(service_.blobs(), service_.RecentTrees(grants));
    const auto step = [open] { return open->reusable->Step(open->upload); };
    bool is_finished = false;
    do {
      BH_CO_ASSIGN(is_finished, co_await service_.Offload(step));
    } while (!is_finished && !waiting_.is_closed);
    open->upload.AllowSkipping(open->reusable->ranges());
    answer.have = open->reusable->ranges();
    co_return {};
  }

  // A put that gets here is completed even if its connection closes, or a client could fill the
  // disk with artifacts that count toward no session.
  Task<Result<Artifact>> Publish(UploadPtr open, CallerGrants& grants) {
    const auto finish = [open] { return open->upload.Finish(); };
    BH_CO_ASSIGN(const StoredArtifact stored, co_await service_.Offload(finish));
    const bool durable = grants.durable();
    open->pin = service_.blobs()->Pin(stored.digest);
    const auto publish = [open, durable] { return open->upload.Publish(durable); };
    BH_CO_TRY(co_await service_.Offload(publish));
    if (!durable) service_.SyncSoon(stored);
    if (stored.kind == ArtifactKind::kTree) service_.NoteTree(open->session, stored.digest);
    service_.Release(open->session, open->reserved);
    const Artifact artifact{stored.digest.ref(), stored.kind, stored.size,
                            Cost(open->upload.length())};
    BH_CO_TRY(co_await grants.Record(artifact));
    co_return artifact;
  }

  Task<Frame> Serve(const QueuedArtifactCall& call, const wire::PutAbort& abort) {
    co_await Drop(abort.upload);
    co_return call.Answer(wire::Empty{});
  }

  Task<Frame> Serve(const QueuedArtifactCall& call, const wire::Get& get) {
    BH_CO_ASSIGN(const StoredArtifact stored, FindGranted(*call.grants, get.ref));
    if (get.length > wire::kArtifactPiece) {
      co_return Fail(Code::kTooLarge, "a get returns at most {} bytes; ask for pieces",
                     wire::kArtifactPiece);
    }
    std::optional<bool> sandboxed;
    if (stored.kind == ArtifactKind::kTree && get.offset == 0) {
      sandboxed = call.grants->sandboxed();
      service_.NoteTree(call.grants->session(), stored.digest);
    }
    auto read = [blobs = service_.blobs(), stored, get, sandboxed, id = call.id]() -> Frame {
      BH_ASSIGN(auto piece, blobs->Read(stored, get.offset, get.length));
      return wire::Encode(
          wire::AnswerHeader{id},
          wire::Get::Answer{stored.kind, piece.total, {std::move(piece.data)}, sandboxed});
    };
    co_return co_await service_.Offload(std::move(read));
  }

  Task<Frame> Serve(const QueuedArtifactCall& call, const wire::Verify& verify) {
    BH_CO_ASSIGN(const StoredArtifact stored, FindGranted(*call.grants, verify.ref));
    if (stored.kind == ArtifactKind::kTree)
      service_.NoteTree(call.grants->session(), stored.digest);
    for (uint64_t offset = 0; !waiting_.is_closed; offset += wire::kArtifactPiece) {
      auto read = [blobs = service_.blobs(), stored, offset] {
        return blobs->Read(stored, offset, wire::kArtifactPiece);
      };
      BH_CO_ASSIGN(const auto piece, co_await service_.Offload(std::move(read)));
      if (offset + wire::kArtifactPiece >= piece.total) break;
    }
    co_return call.Answer(wire::Verify::Answer{stored.kind, stored.size});
  }

  // An upload's room is given back only once its drafts are gone.
  Task<> Drop(uint64_t upload) {
    if (!uploads_.contains(upload)) co_return;
    const UploadPtr open = uploads_.at(upload);
    co_await DiscardLater(upload);
    service_.Release(open->session, open->reserved);
  }

  Offloaded<void> DiscardLater(uint64_t upload) {
    return service_.Offload(
        [open = std::move(uploads_.extract(upload).mapped())] { open->upload.Discard(); });
  }

  ArtifactService& service_;
  const WaitingArtifactCalls& waiting_;
  std::map<uint64_t, UploadPtr> uploads_;
};

}  // namespace

bool IsArtifactOp(std::string_view op) {
  return op == wire::Put::kOp || op == wire::PutAbort::kOp || op == wire::Get::kOp ||
         op == wire::Verify::kOp;
}

ArtifactConnection::ArtifactConnection(ArtifactService& service, std::function<void()> on_ready)
    : waiting_(std::make_shared<WaitingArtifactCalls>()) {
  service.tasks().Spawn(ArtifactCallServer::Run(service, waiting_, std::move(on_ready)));
}

ArtifactConnection::~ArtifactConnection() {
  waiting_->is_closed = true;
  waiting_->calls.clear();
  waiting_->changed.NotifyAll();
}

void ArtifactConnection::Handle(std::string_view op, std::optional<uint64_t> id,
                                std::string_view frame, std::shared_ptr<CallerGrants> grants,
                                Respond respond) {
  auto decoded = wire::DecodeCall<wire::ArtifactCall>(op, frame, wire::DecodeOptions().nesting);
  BH_CHECK(decoded.has_value());
  waiting_->calls.push_back(
      {id, std::move(*decoded), frame.size(), std::move(grants), std::move(respond)});
  waiting_->bytes += frame.size();
  waiting_->changed.NotifyAll();
}

bool ArtifactConnection::busy() const { return waiting_->is_full(); }

}  // namespace bulkhead::artifacts
