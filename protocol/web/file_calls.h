#pragma once

// The web API's operations on artifacts, and on the files, commands and ports in a sandbox.

#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "protocol/control/sandbox_calls.h"
#include "protocol/link/folder_listing.h"
#include "protocol/web/message_calls.h"

namespace bulkhead::web {

inline constexpr std::string_view kBytesType = "application/octet-stream";
inline constexpr std::string_view kDownload =
    "The bytes, as an attachment that a browser saves and does not run.";

struct UploadArtifact : wire::Empty {
  static constexpr Operation kOp =
      WebOperation("upload", "Store a file, to attach it",
                   {HttpMethod::kPost, "artifacts", "It is stored.", 201, kBytesType},
                   TokensWith(Grant::kUpload));
  struct Answer {
    std::string ref;
    uint64_t size = 0;
    wire::ArtifactKind kind = wire::ArtifactKind::kFile;
    std::string ticket;

    BH_FIELDS(ref, size, kind, ticket)
    static RecordNotes Notes() {
      return {.fields = {{.key = "ref", .pattern = wire::kRefPattern}}};
    }
  };
};

struct TicketedRef {
  std::string ref;
  std::optional<std::string> ticket;

  BH_FIELDS(ref, ticket)
  static RecordNotes Notes() {
    return {.fields = {{.key = "ref", .pattern = wire::kRefPattern}, {"ticket", kTicketText}}};
  }
};

struct DownloadArtifact : TicketedRef {
  static constexpr Operation kOp = WebOperation(
      "download", "Fetch a file, or one file of a folder",
      {HttpMethod::kGet, "artifacts/{ref}", kDownload, 200, "", kBytesType}, wire::kAnyToken);
  using Answer = wire::Empty;

  std::optional<std::string> name;
  std::optional<std::string> path;

  BH_FIELDS_AFTER(TicketedRef, name, path)
  static RecordNotes Notes() {
    RecordNotes notes = TicketedRef::Notes();
    notes.fields.push_back({"name", "To save it under."});
    notes.fields.push_back({"path", "In a folder."});
    return notes;
  }
};

struct ListArtifact : TicketedRef {
  static constexpr Operation kOp = WebOperation(
      "entries", "All that is in a folder",
      {HttpMethod::kGet, "artifacts/{ref}/entries", "Each folder comes before what is in it."},
      wire::kAnyToken);
  struct Item {
    wire::Body path;
    cli::FolderListing::Kind kind{};
    std::optional<uint64_t> size;
    std::optional<wire::Body> target;

    BH_FIELDS(path, kind, size, target)
    static RecordNotes Notes() {
      return {.fields = {{.key = "kind", .choices = {"file", "folder", "symlink"}}}};
    }
  };
  struct Answer {
    std::vector<Item> entries;

    BH_FIELDS(entries)
  };
};

struct AgentPath {
  std::string agent;
  wire::Bytes path{"."};

  BH_FIELDS(agent, path)
  static RecordNotes Notes() {
    return {.fields = {{.key = "agent", .pattern = wire::kInstancePattern},
                       {"path", "In the sandbox, from its working folder."}}};
  }
};

struct ListFiles : AgentPath {
  static constexpr Operation kOp =
      WebOperation("files", "List a folder of an agent's",
                   {HttpMethod::kGet, "agents/{agent}/files", "The first 5,000 by name."},
                   TokensWith(Grant::kFiles));
  using Answer = cli::FolderListing;
};

struct DownloadFile : AgentPath {
  static constexpr Operation kOp =
      WebOperation("file", "Fetch a file of an agent's",
                   {HttpMethod::kGet, "agents/{agent}/file", kDownload, 200, "", kBytesType},
                   TokensWith(Grant::kFiles));
  using Answer = wire::Empty;
};

// A command, as a socket's `exec` takes it. Its input and output are further calls and answers.
struct ExecRequest {
  std::string agent;
  std::vector<wire::Bytes> argv;
  std::optional<bool> shell;
  std::optional<supervisor::WindowSize> terminal;
  std::optional<Duration> timeout_ms;

  BH_FIELDS(agent, argv, shell, terminal, timeout_ms)
  static RecordNotes Notes() {
    return {.fields = {{.key = "agent", .pattern = wire::kInstancePattern},
                       {.key = "argv", .required = true, .least = 1},
                       {.key = "shell", .in_routes = false},
                       {.key = "terminal", .in_routes = false}}};
  }
};

struct ExecToEnd : ExecRequest {
  static constexpr Operation kOp =
      WebOperation(control::Exec::kOp, "Run a command in an agent's sandbox",
                   {HttpMethod::kPost, "agents/{agent}/exec",
                    "It has ended, and printed at most 4 MiB on each stream."},
                   TokensWith(Grant::kExec));
  struct Answer {
    int32_t exit_code = 0;
    wire::Body out;
    wire::Body err;
    bool timed_out = false;

    BH_FIELDS(exit_code, out, err, timed_out)
  };

  std::optional<std::string> input;
  std::optional<std::string> input_base64;

  BH_FIELDS_AFTER(ExecRequest, input, input_base64)
};

struct MintPreview {
  static constexpr Operation kOp = WebOperation(
      "preview", "Make a link to a server that an agent runs",
      {HttpMethod::kPost, "agents/{agent}/previews", "It is on an origin of its own.", 201},
      TokensWith(Grant::kPreview));
  struct Answer {
    std::string url;
    Instant expires_at;

    BH_FIELDS(url, expires_at)
  };

  std::string agent;
  uint16_t port = 0;

  BH_FIELDS(agent, port)
  static RecordNotes Notes() {
    return {.fields = {{.key = "agent", .pattern = wire::kInstancePattern},
                       {.key = "port", .required = true, .least = 1, .most = UINT16_MAX}}};
  }
};

using WebFileCalls = std::tuple<UploadArtifact, DownloadArtifact, ListArtifact, ListFiles,
                                DownloadFile, ExecToEnd, MintPreview>;

}  // namespace bulkhead::web
