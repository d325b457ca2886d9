#include "broker/egress/recorded_answers.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>

#include "base/format.h"
#include "base/fs/files.h"
#include "base/fs/layered_folder.h"
#include "base/path.h"
#include "base/text.h"
#include "base/units.h"

namespace bulkhead::egress {
namespace {

constexpr uint64_t kCostOfFile = 4 * kKiB;
constexpr const char* kFullMark = "full";
constexpr const char* kCutMark = ".cut";

std::string HeadAsText(const Head& answer) {
  std::string text = Format("HTTP/1.1 {} {}\r\n", answer.status, answer.reason);
  for (const Field& field : answer.fields) {
    const std::string name = LowerCase(field.name);
    if (name == "content-length" || name == "transfer-encoding" || name == "set-cookie") continue;
    text += Format("{}: {}\r\n", field.name, field.value);
  }
  return text + "\r\n";
}

}  // namespace

RecordedAnswers::Recording::Recording(std::shared_ptr<RecordedAnswers> answers, fs::path path)
    : answers_(std::move(answers)),
      path_(std::move(path)),
      draft_(path_.parent_path() / ('.' + RandomHex(8))) {
  if (!answers_->Spend(kCostOfFile)) return;
  file_.Reset(open(draft_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
}

RecordedAnswers::Recording::~Recording() {
  if (file_) std::rename(draft_.c_str(), (path_.native() + kCutMark).c_str());
}

void RecordedAnswers::Recording::Add(std::string_view bytes, bool is_last) {
  if (!file_) return;
  const bool is_written = answers_->Spend(bytes.size()) && WriteAll(file_.get(), bytes);
  if (is_written && !is_last) return;
  file_.Reset();
  is_written ? std::rename(draft_.c_str(), path_.c_str()) : unlink(draft_.c_str());
}

bool RecordedAnswers::Spend(uint64_t bytes) {
  if (!used_) {
    used_ = 0;
    const auto add = [&](const LayeredFolder& /*folder*/, const LayeredFolder::Entry& entry) {
      if (entry.is_file()) *used_ += kCostOfFile + entry.status.st_size;
      return Result<bool>(true);
    };
    if (const Result<LayeredFolder> top = LayeredFolder::Open({folder_})) (void)top->Walk(add);
  }
  const bool was_full = *used_ > limit_;
  if ((*used_ += bytes) <= limit_) return true;
  if (!was_full) (void)ReplaceFile(folder_ / kFullMark, "", /*sync=*/false);
  return false;
}

std::deque<RecordedAnswers::AnswerFile> RecordedAnswers::List(const std::string& track) const {
  std::deque<AnswerFile> files;
  for (const std::string& file : NamesIn(folder_ / track)) {
    const std::string name = fs::path(file).stem();
    if (name.starts_with('.')) continue;
    files.push_back({strtoull(name.c_str(), nullptr, 10), name.substr(name.find('-') + 1),
                     folder_ / track / file});
  }
  std::ranges::sort(files, {}, &AnswerFile::number);
  return files;
}

RecordedAnswers::Recording RecordedAnswers::Record(const std::string& track,
                                                   const std::string& digest, const Head& answer) {
  const auto [last, is_new] = last_numbers_.try_emplace(track);
  if (is_new) {
    for (const AnswerFile& file : List(track)) last->second = file.number;
    std::error_code ignored;  // Then nothing is recorded, which a replay says.
    fs::create_directories(folder_ / track, ignored);
  }
  Recording recording(shared_from_this(),
                      folder_ / track / Format("{}-{}", ++last->second, digest));
  recording.Add(HeadAsText(answer), /*is_last=*/false);
  return recording;
}

Result<RecordedAnswers::Played> RecordedAnswers::Play(const std::string& track,
                                                      const std::string& digest) {
  const auto [entry, is_new] = unplayed_.try_emplace(track);
  std::deque<AnswerFile>& files = entry->second;
  if (is_new) files = List(track);
  if (files.empty()) {
    const bool was_full = access((folder_ / kFullMark).c_str(), F_OK) == 0;
    return Fail(Code::kInvalid, "this is a replay, and no recorded answer is left{}",
                was_full ? ": the recordings reached limits.recordings" : "");
  }
  auto chosen = std::ranges::find(files, digest, &AnswerFile::digest);
  Played played{.is_same_request = chosen != files.end()};
  if (!played.is_same_request) chosen = files.begin();
  played.number = chosen->number;
  const fs::path path = chosen->file;
  played.is_cut = path.extension() == kCutMark;
  files.erase(chosen);

  BH_ASSIGN(played.body, Open(path, O_RDONLY));
  std::string start(2 * kLargestHead, '\0');
  start.resize(std::max<ssize_t>(read(played.body.get(), start.data(), start.size()), 0));
  const size_t read_size = start.size();
  Parser parser(Parser::Kind::kResponseToHead);
  const Result<bool> is_whole = parser.ParseHead(start);
  if (!is_whole || !*is_whole) {
    return Fail(Code::kInvalid, "the recorded answer {} is damaged", played.number);
  }
  const auto head_size = static_cast<off_t>(read_size - start.size());
  played.head = parser.head();
  played.head.length = lseek(played.body.get(), 0, SEEK_END) - head_size + (played.is_cut ? 1 : 0);
  lseek(played.body.get(), head_size, SEEK_SET);
  return played;
}

}  // namespace bulkhead::egress
