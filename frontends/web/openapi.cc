// The OpenAPI document, written from the endpoints' declarations.

#include <cctype>
#include <map>

#include "base/format.h"
#include "frontends/web/endpoints.h"
#include "protocol/wire/json.h"

namespace bulkhead::web {
namespace {

using wire::Schema;
using wire::ValueKind;

constexpr std::string_view kJsonType = "application/json";

PackedFields MapOf(std::string_view key, const auto& value) {
  return PackedFields().Add(key, value);
}

PackedFields ContentOf(std::string_view media_type, const PackedFields& schema) {
  return MapOf(media_type, MapOf("schema", schema));
}

// Makes JSON Schema, and collects the named records as the document's components.
class JsonSchemas {
 public:
  // One component serves requests and answers, and the server adds a `ticket` to every attachment.
  JsonSchemas() {
    const Schema attachment = wire::SchemaOf(TicketedAttachment());
    components_[attachment.name] = OfRecord(attachment, /*is_request=*/true);
  }

  PackedFields Of(const Schema& value) {
    const wire::FieldNote& note = value.note;
    PackedFields schema = OfKind(value);
    const bool is_list = value.kind == ValueKind::kList;
    if (!note.text.empty()) schema.Add("description", note.text);
    if (!note.choices.empty()) schema.Add("enum", note.choices);
    if (!note.pattern.empty() && !is_list) schema.Add("pattern", note.pattern);
    if (note.least) schema.Add(is_list ? "minItems" : "minimum", *note.least);
    if (note.most) schema.Add("maximum", *note.most);
    return schema;
  }

  // A request may leave out most fields and add none. An answer has all that are not optional.
  PackedFields OfRecord(const Schema& record, bool is_request) {
    PackedFields properties;
    std::vector<std::string_view> required;
    for (const Schema& field : record.parts) {
      const std::string_view key = field.note.key;
      PackedFields schema = Of(field);
      if (is_request && field.kind == ValueKind::kDuration && field.initial) {
        schema.Add("default", *field.initial);
      }
      properties.Add(key, schema);
      if (field.kind == ValueKind::kBody || field.kind == ValueKind::kBytes) {
        properties.Add(Format("{}_base64", key), MapOf("type", "string"));
      } else if (is_request ? field.note.required : !field.optional) {
        required.push_back(key);
      }
    }
    PackedFields schema = MapOf("type", "object");
    if (!record.text.empty()) schema.Add("description", record.text);
    if (!required.empty()) schema.Add("required", required);
    if (is_request) schema.Add("additionalProperties", false);
    return schema.Add("properties", properties);
  }

  PackedFields Components() const {
    PackedFields all;
    for (const auto& [name, schema] : components_) all.Add(name, schema);
    return all;
  }

 private:
  PackedFields OfKind(const Schema& value) {
    switch (value.kind) {
      case ValueKind::kFlag:
        return MapOf("type", "boolean");
      case ValueKind::kInteger:
        return MapOf("type", "integer");
      case ValueKind::kNumber:
        return MapOf("type", "number");
      case ValueKind::kCount:
      case ValueKind::kInstant:
      case ValueKind::kDuration: {
        auto schema = MapOf("type", value.kind == ValueKind::kDuration ? "number" : "integer");
        return value.note.least ? schema : schema.Add("minimum", 0);
      }
      case ValueKind::kMessageId:
        return MapOf("type", "string").Add("pattern", "^m[0-9]+-[0-9]+$");
      case ValueKind::kBody:
        if (!value.note.keys.empty())
          return MapOf("type", "object").Add("required", value.note.keys);
        if (cli::IsContentKey(value.note.key)) return MapOf("title", "Any value");
        [[fallthrough]];
      case ValueKind::kText:
      case ValueKind::kBytes:
        return MapOf("type", "string");
      case ValueKind::kList: {
        Schema item = value.parts[0];
        item.note.pattern = value.note.pattern;
        item.note.keys = value.note.keys;
        return MapOf("type", "array").Add("items", Of(item));
      }
      case ValueKind::kMap:
        return MapOf("type", "object").Add("additionalProperties", Of(value.parts[0]));
      case ValueKind::kAnyOf: {
        std::vector<PackedFields> alternatives;
        alternatives.reserve(value.parts.size());
        for (const Schema& part : value.parts) alternatives.push_back(Of(part));
        return MapOf("anyOf", alternatives);
      }
      case ValueKind::kRecord:
        break;
    }
    if (value.name.empty()) return OfRecord(value, /*is_request=*/false);
    components_.try_emplace(value.name, OfRecord(value, /*is_request=*/false));
    return MapOf("$ref", Format("#/components/schemas/{}", value.name));
  }

  std::map<std::string_view, PackedFields> components_;
};

PackedFields DescribeParameter(Schema field, bool is_in_path, JsonSchemas& schemas) {
  PackedFields parameter = MapOf("name", field.note.key).Add("in", is_in_path ? "path" : "query");
  if (is_in_path) parameter.Add("required", true);
  if (!field.note.text.empty()) parameter.Add("description", std::exchange(field.note.text, {}));
  if (field.kind == ValueKind::kDuration) field.kind = ValueKind::kCount;  // As ReadQuery takes it.
  return parameter.Add("schema", schemas.Of(field));
}

void DescribeRequest(const ApiEndpoint& endpoint, JsonSchemas& schemas, PackedFields& operation) {
  std::vector<PackedFields> parameters;
  if (!endpoint.op.route.path.starts_with('/')) {
    const wire::FieldNote session{.key = "session",
                                  .text = "Its name or its id.",
                                  .pattern = "^[A-Za-z][A-Za-z0-9_-]*(@[0-9a-f]+)?$"};
    parameters.push_back(DescribeParameter({.note = session}, /*is_in_path=*/true, schemas));
  }
  Schema body;
  bool is_body_required = false;
  for (const Schema& field : endpoint.request.parts) {
    const FieldPlace place = endpoint.PlaceOf(field);
    if (place == FieldPlace::kBody) {
      body.parts.push_back(field);
      is_body_required |= field.note.required;
    } else if (place != FieldPlace::kUnlisted) {
      parameters.push_back(DescribeParameter(field, place == FieldPlace::kPath, schemas));
    }
  }
  if (!parameters.empty()) operation.Add("parameters", parameters);
  const std::string_view takes = endpoint.op.route.takes;
  if (takes.empty() && body.parts.empty()) return;
  const PackedFields content =
      takes.empty() ? ContentOf(kJsonType, schemas.OfRecord(body, /*is_request=*/true))
                    : ContentOf(takes, MapOf("type", "string").Add("format", "binary"));
  operation.Add("requestBody", MapOf("required", is_body_required).Add("content", content));
}

PackedFields DescribeOperation(const ApiEndpoint& endpoint, JsonSchemas& schemas) {
  const wire::Operation& op = endpoint.op;
  PackedFields operation = MapOf("operationId", op.route.id.empty() ? op.name : op.route.id);
  operation.Add("summary", op.summary);
  if (!op.details.empty()) operation.Add("description", op.details);
  DescribeRequest(endpoint, schemas, operation);
  PackedFields success = MapOf("description", op.route.answer);
  if (!op.route.gives.empty()) {
    const bool is_text = op.route.gives.starts_with("text/");
    success.Add("content", is_text ? ContentOf(op.route.gives, MapOf("type", "string"))
                                   : MapOf(op.route.gives, PackedFields()));
  } else if (op.route.status >= 200) {
    success.Add("content", ContentOf(kJsonType, schemas.Of(endpoint.answer)));
  }
  return operation.Add("responses",
                       MapOf(std::to_string(op.route.status), success)
                           .Add("default", MapOf("$ref", "#/components/responses/Error")));
}

// Maps, and lists of maps, are in block style. Any other value is JSON, which is YAML too. `lead`
// goes before the first key, and as many spaces before the others.
void AppendYaml(const PackedFields& map, std::string lead, std::string& out) {
  for (const auto& [key, packed] : map.pairs()) {
    out += lead + (std::isdigit(key[0]) != 0 ? '"' + key + '"' : key) + ':';
    lead.assign(lead.size(), ' ');
    const Result<PackedFields> inner = PackedFields::FromPacked(packed);
    const auto items = wire::Decode<std::vector<wire::Body>>(packed);
    if (inner && !inner->pairs().empty()) {
      AppendYaml(*inner, lead + "  ", out += '\n');
    } else if (items && !items->empty() && PackedFields::FromPacked(items->front().packed())) {
      out += '\n';
      for (const wire::Body& item : *items) {
        AppendYaml(*PackedFields::FromPacked(item.packed()), lead + "  - ", out);
      }
    } else {
      out += ' ' + cli::PackedToJson(packed) + '\n';
    }
  }
}

constexpr std::string_view kOpening = R"(openapi: 3.1.0
info:
  title: Bulkhead
  version: "1"
  description: >-
    The HTTP API of `bulkhead web`. docs/reference/web-api.md has the WebSocket's protocol and what
    a session's token may do. Times are milliseconds since 1970. Bytes that are not UTF-8 are under
    the same key with `_base64` after it. Answers may gain fields.
  license: {name: Apache-2.0, identifier: Apache-2.0}
servers: [{url: "http://127.0.0.1:7420"}]
security: [{token: []}]
components:
  securitySchemes:
    token: {type: http, scheme: bearer, description: "A GET may have `?token=` instead."}
)";

std::string OpenApiDocument() {
  JsonSchemas schemas;
  std::map<std::string, PackedFields> by_path;
  for (const ApiEndpoint& endpoint : Endpoints()) {
    by_path[endpoint.path].Add(topologies::LowerCase(NameOf(endpoint.op.route.method)),
                               DescribeOperation(endpoint, schemas));
  }
  PackedFields paths;
  for (const auto& [path, methods] : by_path) paths.Add(path, methods);
  const PackedFields error =
      MapOf("description", "What went wrong, and what to do about it.")
          .Add("content", ContentOf(kJsonType, schemas.Of(wire::SchemaOf(ErrorResponse()))));
  std::string yaml(kOpening);
  AppendYaml(MapOf("responses", MapOf("Error", error)).Add("schemas", schemas.Components()), "  ",
             yaml);
  AppendYaml(MapOf("paths", paths), "", yaml);
  return yaml;
}

}  // namespace

Result<void> Handle(RouteRequest& request, const DescribeApi& /*describe*/) {
  static const std::string document = OpenApiDocument();
  return request.exchange.Respond(200, DescribeApi::kOp.route.gives, document);
}

}  // namespace bulkhead::web
