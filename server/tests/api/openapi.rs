//! The OpenAPI document, against what the server does.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::agents::{Agent, report};
use crate::harness::{Cloud, collection, id};
use crate::import::populate;
use crate::site::{Site, recipe};

const ADD_IT: &str = "describe it in server/src/openapi/supplement.yaml, or in the feature's openapi.yaml";

/// Stricter than JSON Schema in one way: an object may have only the keys that are described.
fn check(document: &Value, schema: &Value, value: &Value) -> Result<(), String> {
    if let Some(target) = schema["$ref"].as_str() {
        return check(document, document.pointer(&target[1..]).ok_or(target)?, value);
    }
    if let Some(options) = schema["anyOf"].as_array() {
        return options.iter().map(|option| check(document, option, value)).reduce(|a, b| b.or(a)).unwrap();
    }
    let kind = match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) if schema["type"].to_string().contains("number") => "number",
        Value::Number(number) if number.as_f64().unwrap().fract() != 0.0 => "number",
        Value::Number(_) => "integer",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    };
    let is_formed = |text: &str| match schema["format"].as_str() {
        Some("uuid") => text.parse::<uuid::Uuid>().is_ok(),
        Some("date-time") => text.parse::<jiff::Timestamp>().is_ok(),
        Some("ip-address") => text.parse::<std::net::IpAddr>().is_ok(),
        Some("cidr") => text.parse::<ipnet::IpNet>().is_ok(),
        _ => true,
    };
    let fits = (schema["type"] == kind
        || schema["type"].as_array().is_some_and(|all| all.contains(&kind.into())))
        && schema["enum"].as_array().is_none_or(|words| words.contains(value))
        && value.as_str().is_none_or(is_formed);
    if !fits {
        return Err(format!("{value} is no {schema}"));
    }
    value.as_array().into_iter().flatten().try_for_each(|item| check(document, &schema["items"], item))?;
    let members = value.as_object().filter(|_| schema.get("properties").is_some());
    members.into_iter().flatten().try_for_each(|(key, member)| {
        let described = schema["properties"].get(key).or(schema.get("additionalProperties"));
        check(document, described.ok_or(format!("{key} is not described"))?, member)
            .map_err(|why| format!("{key}: {why}"))
    })
}

fn operations(document: &Value) -> impl Iterator<Item = (String, &str, &Value)> {
    document["paths"].as_object().unwrap().iter().flat_map(|(path, item)| {
        item.as_object().unwrap().iter().map(|(method, it)| (method.to_uppercase(), &path[1..], it))
    })
}

fn fill(path: &str, value: &str) -> String {
    path.split('/').map(|part| if part.starts_with('{') { value } else { part }).collect::<Vec<_>>().join("/")
}

#[tokio::test]
async fn every_route_and_attribute_is_described() {
    let mut served = Vec::new();
    let cloud =
        Cloud::start_in(TempDir::new().unwrap(), |_| {}, |registry| served = registry.custom_routes()).await;
    let document = cloud.get("openapi.json").await.expect(200);
    let mut served: Vec<_> = served.iter().map(|(method, path)| format!("{method} {path}")).collect();
    for collection in cloud.get("/v2.0/").await.expect(200)["resources"].as_array().unwrap() {
        let (_, path) = collection["links"][0]["href"].as_str().unwrap().split_once("/v2.0/").unwrap();
        served.extend([format!("GET {path}"), format!("PUT {path}/*")]);
    }
    let described = operations(&document).filter(|(.., operation)| operation["summary"] != "");
    let described: BTreeSet<_> =
        described.map(|(method, path, _)| format!("{method} {}", fill(path, "*"))).collect();
    served.retain(|route| !described.contains(route));
    assert_eq!(served, [""; 0], "{ADD_IT}");

    let mut untyped = Vec::new();
    for (name, schema) in document["components"]["schemas"].as_object().unwrap() {
        let properties = schema["properties"].as_object().into_iter().flatten();
        let is_typed = |it: &Value| ["type", "$ref", "anyOf"].iter().any(|key| it.get(key).is_some());
        untyped.extend(properties.filter(|(_, it)| !is_typed(it)).map(|(key, _)| format!("{name}.{key}")));
    }
    assert_eq!(untyped, [""; 0], "{ADD_IT}");
    for rest in document.to_string().split("\"$ref\":\"#").skip(1) {
        let target = rest.split('"').next().unwrap();
        assert!(document.pointer(target).is_some(), "nothing is at {target}");
    }

    for (method, path, _) in operations(&document) {
        let answer = cloud.send(&method, &fill(path, crate::harness::NO_SUCH_ID), "{}").await;
        let is_unknown = answer.status == 405 || answer.body["NeutronError"]["type"] == "HTTPNotFound";
        assert!(!is_unknown, "{method} {path} is not served");
    }
}

#[tokio::test]
async fn real_requests_and_answers_fit_their_schemas() {
    let cloud = Cloud::start().await;
    let _node = Agent::join(&cloud, &report(1)).await;
    populate(&cloud).await;
    let site = Site::build(&cloud).await;
    let document = cloud.get("openapi.json").await.expect(200);
    let exchange = async |method: &str, template: &str, path: &str, body: Value| {
        let operation = &document["paths"][format!("/{template}")][method.to_lowercase()];
        let answer = cloud.send(method, path, &body).await;
        let response = &operation["responses"]
            [if answer.status < 400 { answer.status.to_string() } else { "default".into() }];
        assert!(response.is_object(), "{method} {template} can answer {}", answer.status);
        for (described, value) in [(&operation["requestBody"], &body), (response, &answer.body)] {
            let schema = &described["content"]["application/json"]["schema"];
            if !(schema.is_null() && value.is_null()) {
                check(&document, schema, value)
                    .unwrap_or_else(|why| panic!("{method} {template}: {why}; {ADD_IT}"));
            }
        }
        answer
    };

    let mut shown = 0;
    for (_, template, _) in operations(&document).filter(|(method, ..)| method == "GET") {
        // Each record of the collection that the path starts with.
        let list = cloud.get(template.split("/{").next().unwrap()).await.body;
        let records = list.as_object().unwrap().values().filter_map(Value::as_array).flatten();
        let key = |it: &'_ Value| {
            ["id", "network_id", "alias"].iter().find_map(|key| it[key].as_str().map(String::from))
        };
        let paths: BTreeSet<_> =
            records.filter_map(key).chain(["blue".into()]).map(|it| fill(template, &it)).collect();
        for path in paths {
            shown += usize::from(exchange("GET", template, &path, Value::Null).await.status == 200);
        }
    }
    for (kind, _) in recipe() {
        let collection = collection(kind);
        let template = document["paths"].as_object().unwrap().keys().find(|template| {
            fill(&template[1..], "*")
                == collection
                    .split('/')
                    .map(|it| if it.starts_with('<') { "*" } else { it })
                    .collect::<Vec<_>>()
                    .join("/")
        });
        let (template, path) = (&template.unwrap()[1..], site.fill(&collection));
        exchange("GET", template, &path, Value::Null).await.expect(200);
        exchange("POST", template, &path, json!({kind: site.sent(kind)})).await;
    }
    assert!(shown > 100, "only {shown} answers were checked");
    exchange("GET", "ports", "ports?limit=1", Value::Null).await.expect(200);

    let networks = json!({"networks": [{"name": "one", "description": null}, {"mtu": 1300}]});
    let network = exchange("POST", "networks", "networks", networks).await.expect(201)["networks"][0].take();
    let subnet = json!({"subnet": {"network_id": network["id"], "ip_version": 4, "cidr": "10.8.0.0/24"}});
    let subnet = exchange("POST", "subnets", "subnets", subnet).await.expect(201)["subnet"].take();
    let router = cloud.create("router", json!({})).await;
    let routes = json!({"router": {"routes": [{"destination": "10.6.0.0/16", "nexthop": "10.8.0.9"}]}});
    let writes = [
        ("PUT", "", json!({"router": {"name": "edge", "external_gateway_info": null}})),
        ("PUT", "/add_router_interface", json!({"subnet_id": subnet["id"]})),
        ("PUT", "/add_extraroutes", routes.clone()),
        ("PUT", "/remove_extraroutes", routes),
        ("PUT", "/remove_router_interface", json!({"subnet_id": subnet["id"]})),
        ("POST", "/tags", json!({"tags": ["a"]})),
        ("PUT", "/tags/{tag}", Value::Null),
        ("DELETE", "/tags/{tag}", Value::Null),
        ("DELETE", "", Value::Null),
    ];
    for (method, below, body) in writes {
        let template = format!("routers/{{id}}{below}");
        let answer = exchange(method, &template, &fill(&template, id(&router)), body).await;
        assert!(answer.status < 300, "{method} {template}: {}", answer.body);
    }

    let port = json!({"$ref": "#/components/schemas/Port"});
    for wrong in [
        json!({"id": "x"}),
        json!({"name": null}),
        json!({"fixed_ips": [{"ip_address": 1}]}),
        json!({"x": 1}),
    ] {
        assert!(check(&document, &port, &wrong).is_err(), "{wrong}");
    }
}
