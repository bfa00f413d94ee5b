//! The OpenAPI description, which is made from the table of routes and their handlers' types.

use axum::{extract::OriginalUri, http::StatusCode, response::Response};
use onbook_protocol::UserRole;
use schemars::{
    JsonSchema, Schema, SchemaGenerator,
    generate::SchemaSettings,
    transform::{RecursiveTransform, ReplaceBoolSchemas},
};
use serde_json::{Value, json};

use super::{
    error::ErrorBody,
    output::json_response,
    routes::{PREFIX, ROUTES, Route},
};
use crate::server::http::{EVENT_STREAM, JSON};

/// The description of one route, while its input and output add to it.
pub struct Operation<'a> {
    generator: &'a mut SchemaGenerator,
    parameters: Vec<Value>,
    fields: Value,
}

impl Operation<'_> {
    pub fn query<T: JsonSchema>(&mut self) {
        let schema = T::json_schema(self.generator);
        for (name, schema) in
            schema.get("properties").and_then(Value::as_object).into_iter().flatten()
        {
            self.parameters.push(json!({ "name": name, "in": "query", "schema": schema }));
        }
    }

    pub fn header(&mut self, name: &str, description: &str) {
        self.parameters.push(json!({
            "name": name, "in": "header", "description": description, "schema": { "type": "string" },
        }));
    }

    pub fn body<T: JsonSchema>(&mut self) {
        let schema = self.generator.subschema_for::<T>();
        self.fields["requestBody"] =
            json!({ "required": true, "content": { JSON: { "schema": schema } } });
    }

    pub fn json<T: JsonSchema>(&mut self, status: StatusCode) {
        let schema = self.generator.subschema_for::<T>();
        self.response(status)["content"][JSON] = json!({ "schema": schema });
    }

    /// A stream of server-sent events, each with one `T` as its data.
    pub fn events<T: JsonSchema>(&mut self) {
        let data = self.generator.subschema_for::<T>();
        self.response(StatusCode::OK)["content"][EVENT_STREAM] = json!({ "x-data-schema": data });
    }

    pub fn response(&mut self, status: StatusCode) -> &mut Value {
        let response = &mut self.fields["responses"][status.as_str()];
        response["description"] = status.canonical_reason().into();
        response
    }
}

/// Anyone may read it, since it is the same on every server.
pub async fn serve(OriginalUri(uri): OriginalUri) -> Response {
    let mount = uri.path().rsplit_once(PREFIX).map(|(mount, _)| mount);
    json_response(StatusCode::OK, &describe(mount.filter(|mount| !mount.is_empty()).unwrap_or("/")))
}

fn describe(mount: &str) -> Value {
    let mut settings = SchemaSettings::draft2020_12();
    settings.definitions_path = "/components/schemas".into();
    // Some generators of clients do not take `true` as the schema of any value.
    let mut no_booleans = ReplaceBoolSchemas::default();
    no_booleans.skip_additional_properties = true;
    let mut generator = settings
        .with_transform(no_booleans)
        .with_transform(RecursiveTransform(to_enum))
        .into_generator();
    let mut paths = json!({});
    for route in ROUTES.iter() {
        let method = route.method.as_str().to_ascii_lowercase();
        paths[format!("{PREFIX}{}", route.path)][method] = describe_route(route, &mut generator);
    }
    json!({
        "openapi": "3.1.0",
        "info": {
            "title": "Onbook",
            "version": env!("CARGO_PKG_VERSION"),
            "description": "Later versions add routes, fields, codes and events. Ignore those that you do not know.",
        },
        "servers": [{ "url": mount }],
        "security": [{ "bearer": [] }],
        "paths": paths,
        "components": {
            "securitySchemes": { "bearer": { "type": "http", "scheme": "bearer" } },
            "schemas": generator.take_definitions(true),
        },
    })
}

/// Turns a choice of documented constants into the `enum` that generators of clients expect.
fn to_enum(schema: &mut Schema) {
    let Some(choices) = schema.get("oneOf").and_then(Value::as_array) else { return };
    let names = choices.iter().map(|choice| choice["const"].as_str().map(Value::from));
    let Some(names) = names.collect::<Option<Value>>() else { return };
    let meanings = choices.iter().map(|choice| choice["description"].clone()).collect();
    schema.remove("oneOf");
    schema.insert("type".to_owned(), "string".into());
    schema.insert("enum".to_owned(), names);
    schema.insert("x-enum-descriptions".to_owned(), meanings);
}

fn describe_route(route: &Route, generator: &mut SchemaGenerator) -> Value {
    let error = json!({
        "description": "An error",
        "content": { JSON: { "schema": generator.subschema_for::<ErrorBody>() } },
    });
    let fields = json!({
        "operationId": route.name,
        "summary": route.summary.trim(),
        "x-role": route.role,
        "responses": { "default": error },
    });
    let segments = route.path.split('/').filter_map(|it| it.strip_prefix('{')?.strip_suffix('}'));
    let in_path = |name| json!({ "name": name, "in": "path", "required": true, "schema": { "type": "string" } });
    let mut operation =
        Operation { generator, parameters: segments.map(in_path).collect(), fields };
    if route.role != UserRole::Operator {
        operation.header("Onbook-Tenant", "The tenant in which an operator acts.");
    }
    (route.describe)(&mut operation);
    operation.fields["parameters"] = operation.parameters.into();
    operation.fields
}
