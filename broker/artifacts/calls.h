#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <variant>

#include "broker/artifacts/shared_blobs.h"
#include "protocol/artifacts/calls.h"
#include "storage/blobs/reusable_ranges.h"

namespace bulkhead::artifacts {

// One connection's calls. They are served one at a time, each as a chain of short jobs, so a job
// has the current call and the uploads to itself.
class Calls : public std::enable_shared_from_this<Calls> {
 public:
  using Op = std::variant<wire::Put, wire::PutAbort, wire::Get, wire::Verify>;

  struct Call {
    std::optional<uint64_t> id;
    Result<Op> op;
    size_t frame_size = 0;
    std::shared_ptr<CallerGrants> grants;
    ArtifactConnection::Respond respond;
  };

  Calls(std::shared_ptr<SharedBlobs> depot, std::function<void()> on_ready)
      : depot_(std::move(depot)), on_ready_(std::move(on_ready)) {}

  void Add(Call call);
  bool busy() const;
  void Close();

 private:
  struct Unfinished {
    Unfinished(const SharedBlobs& depot, wire::ArtifactKind kind, std::string in_session)
        : upload(depot.store(), kind, depot.limits().tree_entries),
          session(std::move(in_session)) {}

    storage::Upload upload;
    std::string session;
    uint64_t reserved = 0;
    std::optional<storage::ReusableRanges> survey;
    std::shared_ptr<void> pin;
  };
  using UploadPtr = std::shared_ptr<Unfinished>;

  void Next();
  void Serve(const wire::Put& put);
  void Serve(const wire::PutAbort& abort);
  void Serve(const wire::Get& get);
  void Serve(const wire::Verify& verify);

  // The steps of a put, in order.
  Result<UploadPtr> UploadFor(const wire::Put& put);
  void Written(const wire::Put& put, const UploadPtr& open, bool was_planned);
  void Offer(const UploadPtr& open);
  void Publish(const UploadPtr& open, const storage::StoredArtifact& stored);
  void Record(const UploadPtr& open, const storage::StoredArtifact& stored);

  Result<storage::StoredArtifact> Granted(const std::string& ref);
  void VerifyFrom(const storage::StoredArtifact& stored, uint64_t offset);

  // Runs `work` off the loop. Its failure refuses the call, and its value goes to `then`.
  template <class Work, class Then>
  void Offload(Work work, Then then);
  void Drop(uint64_t upload, std::function<void()> then);
  void Refuse(const Error& error);
  template <class Fields>
  void Answer(const Fields& fields);
  void End(std::string frame, bool ok);

  std::shared_ptr<SharedBlobs> depot_;
  std::function<void()> on_ready_;
  std::deque<Call> waiting_;
  size_t waiting_bytes_ = 0;
  std::optional<Call> current_;
  bool active_ = false;  // There is a current call, or Next has been posted.
  bool closed_ = false;
  std::map<uint64_t, UploadPtr> uploads_;
};

}  // namespace bulkhead::artifacts
