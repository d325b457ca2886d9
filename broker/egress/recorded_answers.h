#pragma once

// The answers that one session's instances had from services with `record: true`. Each is a file,
// INSTANCE/SERVICE/NUMBER-DIGEST, where the digest is its request's, and has ".cut" after that if
// it did not come to its end. Used on the loop.

#include <deque>
#include <map>
#include <memory>

#include "base/fd.h"
#include "broker/egress/http.h"

namespace bulkhead::egress {

class RecordedAnswers : public std::enable_shared_from_this<RecordedAnswers> {
 public:
  // An answer as it comes. What cannot be written whole is not kept at all.
  class Recording {
   public:
    Recording(std::shared_ptr<RecordedAnswers> answers, fs::path path);
    Recording(Recording&&) noexcept = default;
    ~Recording();

    void Add(std::string_view bytes, bool is_last);

   private:
    std::shared_ptr<RecordedAnswers> answers_;
    fs::path path_;
    fs::path draft_;
    Fd file_;
  };

  struct Played {
    Head head;  // With the length of what is left in `body`, or more if it was cut.
    Fd body;
    uint64_t number = 0;
    bool is_same_request = false;
    bool is_cut = false;
  };

  RecordedAnswers(fs::path folder, uint64_t limit) : folder_(std::move(folder)), limit_(limit) {}

  // `track` is INSTANCE/SERVICE.
  Recording Record(const std::string& track, const std::string& digest, const Head& answer);
  // The first answer to such a request that has not been played, or else the first of any.
  Result<Played> Play(const std::string& track, const std::string& digest);

 private:
  struct AnswerFile {
    uint64_t number = 0;
    std::string digest;
    fs::path file;
  };

  std::deque<AnswerFile> List(const std::string& track) const;
  bool Spend(uint64_t bytes);

  fs::path folder_;
  uint64_t limit_;
  std::optional<uint64_t> used_;
  std::map<std::string, uint64_t> last_numbers_;
  std::map<std::string, std::deque<AnswerFile>> unplayed_;
};

}  // namespace bulkhead::egress
