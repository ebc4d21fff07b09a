//! The exports, as Graphviz and an XML parser read them.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use deuteron_tests::site::Site;
use deuteron_tests::{Lab, Value, json, run};

const HOSTILE: [&str; 6] = [
    r#"</text><script>alert(1)</script>"#,
    r#""]; evil -> x; y [label=""#,
    r"ends in \N \",
    "&lt;b&gt; & ]]> <!-- '",
    "`md` $$x$$ %%{init}%% fa:fa-x",
    "网络 🕸 | {a|b}",
];

fn export(lab: &Lab, arguments: &str) -> String {
    lab.deuteron(&format!("topology export {arguments}")).succeeds()
}

/// Each vertex as `kind name`, leaving out those that have no name.
fn named(picture: &str) -> Vec<String> {
    let picture: Value = picture.parse().unwrap();
    let vertices = picture["vertices"].as_array().unwrap();
    let ids: BTreeSet<_> = vertices.iter().map(|vertex| vertex["id"].as_str()).collect();
    assert_eq!(ids.len(), vertices.len(), "an id is repeated in {picture}");
    for edge in picture["edges"].as_array().unwrap() {
        assert!(ids.contains(&edge["from"].as_str()) && ids.contains(&edge["to"].as_str()), "{edge} dangles");
    }
    let title = |it: &Value| format!("{} {}", it["kind"].as_str().unwrap(), it["name"].as_str().unwrap());
    let mut titles: Vec<_> = vertices.iter().filter(|vertex| vertex["name"] != "").map(title).collect();
    titles.sort();
    titles
}

fn xpath(file: &Path, query: &str) -> String {
    run(Command::new("xmllint").args(["--nonet", "--xpath", query]).arg(file)).succeeds().trim_end().into()
}

#[test]
fn hostile_names_stay_text_in_every_format() {
    let lab = Lab::up("--nodes 1");
    let networks = HOSTILE.map(|name| lab.api.create("network", json!({"name": name})));
    lab.api.create("network", json!({"name": "a\nb\u{1b}[2J\u{8}\u{ffff}\u{202e}"}));
    let save = |format: &str| {
        let file = lab.dir().join(format);
        fs::write(&file, export(&lab, &format!("--view logical --format {format}"))).unwrap();
        file
    };
    let (graphml, svg, drawn) = (save("graphml"), save("svg"), lab.dir().join("drawn"));
    let graphviz = run(Command::new("dot").args(["-Tsvg", "-o"]).arg(&drawn).arg(save("dot")));
    assert_eq!((graphviz.code, &*graphviz.stderr), (Some(0), ""));

    for (network, name) in networks.iter().zip(HOSTILE) {
        let vertex = format!("//*[@id='{}']", network.id());
        assert_eq!(xpath(&graphml, &format!("string({vertex}/*[@key='name'])")), name);
        assert_eq!(
            xpath(&drawn, &format!("string({vertex}/*[local-name()='text'])")),
            format!("network {name}")
        );
        let title = xpath(&svg, &format!("string({vertex}/*[local-name()='title'])"));
        assert_eq!(title.lines().next().unwrap(), format!("network {name}"));
    }
    assert_eq!(xpath(&graphml, "count(//*[local-name()='node'])"), "7");
    assert_eq!(xpath(&drawn, "count(//*[@class='node' or @class='edge'])"), "7");
    assert_eq!(xpath(&svg, "count(//*[local-name()='g' or local-name()='script'])"), "7");

    let mermaid = export(&lab, "--format mermaid");
    let labels: Vec<_> = mermaid.split('"').skip(1).step_by(2).map(|it| it.replace("<br/>", " ")).collect();
    assert_eq!(labels.len(), 7, "{mermaid}");
    let is_inert = |letter: char| letter.is_alphanumeric() || " .,-/#;".contains(letter);
    assert!(labels.iter().all(|label| label.chars().all(is_inert)), "{mermaid}");
    assert!(!mermaid.contains("#36;#36;") && !mermaid.contains("#58;fa-"), "{mermaid}");
    assert!(mermaid.contains("network #60;/text#62;#60;script#62;"), "{mermaid}");
}

#[test]
fn views_and_filters_pick_their_part_of_the_cloud() {
    let site = Site::on(Lab::up("--nodes 2 --compute-only 1"), json!({}));
    site.api.update(&site.external, json!({"name": "public"}));
    site.api.update(&site.router, json!({"name": "edge"}));
    let front = site.api.update(&site.inside("vxlan", "10.1.0.0/24"), json!({"name": "front"}));
    let web = site.api.port(&front, json!({"name": "web", "binding:host_id": "node2"}));
    let (floating, _) = site.floating_ip(&web);
    let other = site.api.in_project("other");
    let back = other.create("network", json!({"name": "back"}));
    other.port(&back, json!({"name": "db", "binding:host_id": "node1"}));

    let shown = |arguments: &str| named(&export(&site, arguments)).join(", ");
    let routed = "network front, network public, port web, router edge";
    assert_eq!(
        shown("--view logical"),
        "network back, network front, network public, port db, port web, router edge"
    );
    assert_eq!(shown("--view logical --network front"), routed);
    assert_eq!(shown("--view logical --node node2"), routed);
    assert_eq!(shown("--view logical --project other"), "network back, port db");
    assert_eq!(shown(&format!("--view logical --network {} --without-ports", back.id())), "network back");
    let second = "bridge br-int, bridge br-tun, node node2, port web, tunnels overlay";
    assert_eq!(shown("--view physical --node node2"), second);
    let first = "bridge br-ex, bridge br-int, bridge br-tun, node node1, physnet physnet1, port db";
    assert_eq!(shown("--view physical --project other"), format!("{first}, tunnels overlay"));
    assert_eq!(shown("--view physical --node node1"), format!("{first}, router edge, tunnels overlay"));
    assert!(shown("").contains("security_group open"));

    let edges = export(&site, "").parse::<Value>().unwrap()["edges"].take();
    for edge in [
        json!({"from": web.id(), "to": front.id(), "kind": "on"}),
        json!({"from": front.id(), "to": site.router.id(), "kind": "interface", "label": "10.1.0.1"}),
        json!({"from": site.router.id(), "to": site.external.id(), "kind": "gateway", "label": "SNAT"}),
        json!({"from": floating.id(), "to": web.id(), "kind": "translates", "label": web["fixed_ips"][0]["ip_address"]}),
    ] {
        assert!(edges.as_array().unwrap().contains(&edge), "{edge} is not in {edges}");
    }
    for view in ["logical", "physical", "all"] {
        let (dot, svg) = (site.dir().join("dot"), site.dir().join("svg"));
        fs::write(&dot, export(&site, &format!("--view {view} --format dot"))).unwrap();
        fs::write(&svg, export(&site, &format!("--view {view} --format svg"))).unwrap();
        let drawn = run(Command::new("dot").arg("-Tplain").arg(&dot)).succeeds();
        let count = |start| drawn.lines().filter(|line| line.starts_with(start)).count().to_string();
        assert_eq!(xpath(&svg, "count(//*[local-name()='g'])"), count("node "));
        assert_eq!(xpath(&svg, "count(//*[local-name()='path'])"), count("edge "));
    }

    let namesake = other.create("network", json!({"name": "front"}));
    site.deuteron("topology export --network front").fails_with(&[front.id(), namesake.id()]);
    site.deuteron("topology export --network frnt").fails_with(&["frnt", "front", "back"]);
    site.deuteron("topology export --node node9").fails_with(&["node1", "node2"]);
    site.deuteron("topology export --project nobody").fails_with(&["nobody", "other"]);
    site.deuteron("topology export --format png").fails_with(&["mermaid"]);
}

#[test]
fn a_tenant_gets_only_what_the_api_would_show() {
    let folder = tempfile::tempdir().unwrap();
    let [policy, settings] = ["policy.yaml", "neutron.conf"].map(|name| folder.path().join(name));
    fs::write(&policy, "get_port:mac_address: rule:admin_only").unwrap();
    fs::write(&settings, format!("[oslo_policy]\npolicy_file = {}", policy.display())).unwrap();
    let lab = Lab::up(&format!("--nodes 1 --config-file {}", settings.display()));
    let (own, other) = (lab.api.in_project("own"), lab.api.in_project("other"));
    let shared = other.create("network", json!({"name": "shared", "shared": true}));
    other.create("network", json!({"name": "secret"}));
    other.port(&shared, json!({"name": "theirs"}));
    let port = own.port(&shared, json!({"name": "mine", "binding:host_id": "node1"}));

    let http = deuteron_lab::plain_http().build().unwrap();
    let ask = |query: &str, tag: &str| {
        let request = http.get(format!("{}/deuteron/v1/topology?{query}", lab.api.url));
        request.header("x-project-id", "own").header("if-none-match", tag).send().unwrap()
    };
    let answer = ask("", "");
    let (tag, picture) = (answer.headers()["etag"].to_str().unwrap().to_owned(), answer.text().unwrap());
    assert_eq!(
        named(&picture),
        ["network shared", "port mine", "security_group default", "security_group open"]
    );
    let (unknown, everything) = (ask("network=secre", ""), export(&lab, ""));
    assert_eq!(unknown.status(), 404);
    let candidates = unknown.text().unwrap();
    assert!(candidates.contains("shared"), "{candidates}");
    for hidden in ["node1", "vxlan", "secret", "theirs", port.text("mac_address")] {
        assert!(
            everything.contains(hidden) && !picture.contains(hidden) && !candidates.contains(hidden),
            "{hidden}"
        );
    }
    let statuses = ["view=physical", "node=node1", "network=secret", "view=sideways", "colour=red"];
    assert_eq!(statuses.map(|query| ask(query, "").status().as_u16()), [403, 403, 404, 400, 400]);

    other.create("network", json!({}));
    assert_eq!(ask("", &tag).status(), 304);
    own.create("network", json!({}));
    assert_eq!(ask("", &tag).status(), 200);
}

#[test]
fn a_tenants_health_and_revision_follow_only_its_own_records() {
    let lab = Lab::up("--nodes 1");
    let (own, other) = (lab.api.in_project("own"), lab.api.in_project("other"));
    let http = deuteron_lab::plain_http().build().unwrap();
    let ask = |route: &str, role: &str| -> Value {
        let request = http.get(format!("{}/deuteron/v1/{route}", lab.api.url));
        request.header("x-project-id", "own").header("x-roles", role).send().unwrap().json().unwrap()
    };
    let affected = |role| {
        let findings = ask("health", role)["findings"].take();
        let records = findings.as_array().unwrap().iter().filter_map(|it| it["record"].as_str());
        (BTreeSet::from_iter(records.map(String::from)), findings.to_string().contains("nowhere"))
    };
    let shared = other.create("network", json!({"shared": true}));
    let mine = own.port(&shared, json!({"binding:host_id": "nowhere"}));
    let revision = || ask("revision", "member");
    let before = revision();
    let theirs = other.port(&shared, json!({"binding:host_id": "nowhere"}));
    assert_eq!(revision(), before);
    assert_eq!(affected("member"), ([mine.id().into()].into(), false));
    assert_eq!(affected("admin"), ([mine.id().into(), theirs.id().into()].into(), true));
    own.update(&mine, json!({"binding:host_id": ""}));
    assert_ne!(revision(), before);
    assert_eq!(affected("member").0, BTreeSet::new());
}

#[test]
fn a_clients_own_graph_is_rendered_as_text_however_odd() {
    let lab = Lab::up("--nodes 1");
    let [a, b, absent] = [1, 2, 3].map(|number| format!("{number:032}"));
    let vertex =
        |id| json!({"id": id, "kind": HOSTILE[0], "name": HOSTILE[1], "project_id": "", "summary": ""});
    let edge = |from, kind, to| json!({"from": from, "to": to, "kind": kind, "label": HOSTILE[2]});
    let graph = json!({
        "vertices": [vertex(&a), vertex(&b), vertex(&a)],
        "edges": [edge(&a, "part", &b), edge(&b, "part", &a), edge(&a, "trace", &a), edge(&a, "on", &absent)],
        "notes": HOSTILE,
    });
    let http = deuteron_lab::plain_http().build().unwrap();
    let render = |format: &str, graph: &Value| {
        http.post(format!("{}/deuteron/v1/topology/render?format={format}", lab.api.url))
            .json(graph)
            .send()
            .unwrap()
    };
    let [svg, graphml, dot] = ["svg", "graphml", "dot"].map(|format| {
        let file = lab.dir().join(format);
        fs::write(&file, render(format, &graph).error_for_status().unwrap().text().unwrap()).unwrap();
        file
    });
    assert_eq!(xpath(&svg, "count(//*[local-name()='path' or local-name()='script'])"), "3");
    assert_eq!(xpath(&graphml, "string(//*[@key='notes'])"), HOSTILE.join("\n"));
    let drawn = run(Command::new("dot").arg("-Tplain").arg(&dot)).succeeds();
    assert_eq!(drawn.lines().filter(|line| line.starts_with("node ")).count(), 2);
    let wordy = json!({"vertices": [], "edges": [], "notes": vec![""; 1001]});
    assert_eq!([wordy, json!([])].map(|it| render("svg", &it).status().as_u16()), [400, 400]);
}

#[test]
fn every_file_of_the_page_is_in_the_binary() {
    let lab = Lab::up("--nodes 1");
    let http = deuteron_lab::plain_http().build().unwrap();
    let files = Path::new(env!("CARGO_MANIFEST_DIR")).join("../page/src").read_dir().unwrap();
    for file in files.map(Result::unwrap).filter(|file| file.file_name() != "types.d.ts") {
        let name = file.file_name().into_string().unwrap().replace("index.html", "");
        let answer = http.get(format!("{}/ui/{name}", lab.api.url)).send().unwrap();
        assert_eq!(answer.status(), 200, "{name} is not listed in diagnostics/src/routes/page.rs");
        assert!(
            answer.headers()["content-security-policy"].to_str().unwrap().starts_with("default-src 'none'")
        );
        assert_eq!(answer.text().unwrap(), fs::read_to_string(file.path()).unwrap(), "{name}");
    }
}
