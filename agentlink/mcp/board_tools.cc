// The MCP tools `board_read` and `board_write`.

#include "agentlink/mcp/tool_context.h"

namespace bulkhead::mcp {
namespace {

ToolResult Heading(const wire::BoardEntry& entry) {
  return ToolResult()
      .Text("key", entry.key)
      .Number("version", static_cast<int64_t>(entry.version))
      .Text("by", entry.by);
}

Result<ToolResult> ListKeys(const ToolCall& call) {
  BH_ASSIGN(const wire::BoardList::Answer listed,
            call.broker.Call(wire::BoardList{.board = call.arguments.Text("board"),
                                             .after = call.arguments.Find("after")}));
  BoundedList page;
  for (const wire::BoardEntry& entry : listed.entries) {
    if (!page.Add(Heading(entry))) break;
  }
  return ToolResult()
      .List("keys", page.items())
      .Flag("more", listed.more || page.items().size() < listed.entries.size());
}

Result<ToolResult> BoardReadTool(ToolCall& call) {
  if (!call.arguments.Has("key")) return ListKeys(call);
  if (call.arguments.Has("after")) return Error{Code::kInvalid, "give `key` or `after`, not both"};
  const std::string& board = call.arguments.Text("board");
  BH_ASSIGN(const wire::BoardGet::Answer found,
            call.broker.Call(wire::BoardGet{board, call.arguments.Text("key")}));
  if (!found.entry) return ToolResult().Number("version", 0).Flag("exists", false);
  ToolResult report = Heading(*found.entry);
  BH_TRY(call.context.files().Present(call.broker.channel(),
                                      {.session = call.team.session,
                                       .label = "board",
                                       .body_key = "value",
                                       .body = found.entry->value,
                                       .attachments = found.entry->artifacts},
                                      kToolBudget, report));
  return report;
}

Result<ToolResult> BoardWriteTool(ToolCall& call) {
  const cli::Arguments& arguments = call.arguments;
  const bool deletes = arguments.Has("delete");
  if (deletes == (arguments.Has("value") || arguments.Has("attach"))) {
    return Error{Code::kInvalid, "give either a `value` or `delete`"};
  }
  wire::BoardSet write{.board = arguments.Text("board"),
                       .key = arguments.Text("key"),
                       .value = wire::Body::Of(arguments.Text("value"))};
  if (deletes) write.deleted = true;
  BH_ASSIGN(write.if_version, arguments.FindNumber("if_version"));
  BH_ASSIGN(write.artifacts, StoreAttached(call));
  BH_ASSIGN(const wire::BoardSet::Answer written, call.broker.Call(write));
  return ToolResult().Number("version", static_cast<int64_t>(written.version));
}

}  // namespace

std::vector<Tool> BoardTools(ToolContext& context) {
  const ToolField board{"board", ToolField::Type::kText, "The board.", true};
  std::vector<Tool> tools;
  if (const std::string boards = context.DescribePeers(&SessionAccess::hear_from, true);
      !boards.empty()) {
    tools.push_back(context.Define(
        {.name = "board_read",
         .description = "Get a value that the team shares, or list the keys. Boards: " + boards,
         .fields = {board,
                    {"key", ToolField::Type::kText, "Without it, the keys are listed."},
                    {"after", ToolField::Type::kText, "To list `more`: the last key so far."}}},
        BoardReadTool));
  }
  if (const std::string boards = context.DescribePeers(&SessionAccess::send_to, true);
      !boards.empty()) {
    tools.push_back(context.Define(
        {.name = "board_write",
         .description = "Set or delete a value that the team shares. Boards: " + boards,
         .effect = Effect::kDestroys,
         .fields = WithAttachments(
             context, {board,
                       {"key", ToolField::Type::kText, "The key.", true},
                       {"value", ToolField::Type::kText, "Replaces the one that is there."},
                       {"delete", ToolField::Type::kFlag, "Delete the key instead."},
                       {"if_version", ToolField::Type::kNumber,
                        "Fail unless the key is at this version; 0 if it must not exist."}})},
        BoardWriteTool));
  }
  return tools;
}

}  // namespace bulkhead::mcp
