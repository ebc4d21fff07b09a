//! The server and the operator commands with a real Keystone, on loopback.

use std::fs;
use std::path::Path;
use std::process::Command;

use deuteron_tests::{FreePort, Outcome, Running, Value, deuteron, json, run, wait_until};
use tempfile::TempDir;

struct Keystone {
    folder: TempDir,
    port: FreePort,
    network_url: String,
}

impl Keystone {
    fn script(&self, action: &str) -> Outcome {
        let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../scripts/keystone");
        run(Command::new(script)
            .env("NETWORK_URL", &self.network_url)
            .arg(action)
            .arg(self.folder.path())
            .arg(self.port.number.to_string()))
    }
}

impl Drop for Keystone {
    fn drop(&mut self) {
        drop(self.script("stop"));
    }
}

/// A server that logs all it can, under its own Keystone.
pub struct KeystoneCloud {
    _server: Running,
    _port: FreePort,
    keystone: Keystone,
    pub url: String,
    pub auth_url: String,
}

impl KeystoneCloud {
    pub fn start() -> Self {
        let port = FreePort::take();
        let url = format!("http://127.0.0.1:{}", port.number);
        let keystone =
            Keystone { folder: TempDir::new().unwrap(), port: FreePort::take(), network_url: url.clone() };
        keystone.script("start").succeeds();
        let folder = keystone.folder.path();
        let auth_url = format!("http://127.0.0.1:{}/v3", keystone.port.number);
        let settings = format!(
            "[DEFAULT]\nauth_strategy = keystone\nbind_port = {}\n[keystone_authtoken]\nauth_url = {auth_url}\n\
         auth_type = password\nusername = neutron\npassword = neutron-secret\nproject_name = service\n\
         user_domain_name = Default\nproject_domain_name = Default\nhttp_connect_timeout = 120\n",
            port.number
        );
        fs::write(folder.join("neutron.conf"), settings).unwrap();
        let mut serve = deuteron();
        serve.args([
            "serve",
            "--config-file",
            "neutron.conf",
            "--state-dir",
            ".",
            "--openflow-listen",
            "127.0.0.1:0",
        ]);
        let server = Running::start(
            serve.current_dir(folder).env("DEUTERON_LOG", "trace"),
            &folder.join("server.log"),
        );
        let http = deuteron_lab::plain_http().timeout(None).build().unwrap();
        wait_until("the server answers", || http.get(&url).send().is_ok());
        Self { _server: server, _port: port, keystone, url, auth_url }
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.keystone.folder.path().join("server.log")).unwrap()
    }
}

#[test]
fn tokens_are_validated_and_operator_commands_log_in() {
    let cloud = KeystoneCloud::start();
    let KeystoneCloud { keystone, url, auth_url, .. } = &cloud;
    let (folder, http) = (keystone.folder.path(), deuteron_lab::plain_http().timeout(None).build().unwrap());

    let tokens = format!("{auth_url}/auth/tokens");
    let log_in = |user: &str, scope: Value| {
        let user = json!({"name": user, "password": format!("{user}-secret"), "domain": {"id": "default"}});
        let auth = json!({"identity": {"methods": ["password"], "password": {"user": user}}, "scope": scope});
        let answer =
            http.post(&tokens).json(&json!({"auth": auth})).send().unwrap().error_for_status().unwrap();
        answer.headers()["x-subject-token"].to_str().unwrap().to_owned()
    };
    let project = |name| json!({"project": {"name": name, "domain": {"id": "default"}}});
    let [member, reader, revoked, unused] =
        ["member", "reader", "member", "member"].map(|user| log_in(user, project("demo")));
    let (service, system) =
        (log_in("neutron", project("service")), log_in("admin", json!({"system": {"all": true}})));
    let revocation =
        http.delete(&tokens).header("x-auth-token", &revoked).header("x-subject-token", &revoked);
    revocation.send().unwrap().error_for_status().unwrap();

    let create = |token: &str, service: Option<&String>| {
        let mut request = http.post(format!("{url}/v2.0/networks")).header("x-auth-token", token);
        if let Some(service) = service {
            request = request.header("x-service-token", service);
        }
        request.header("x-roles", "admin").json(&json!({"network": {}})).send().unwrap().status().as_u16()
    };
    let statuses = [&*member, &reader, &system, &revoked, "nonsense"].map(|token| create(token, None));
    assert_eq!(statuses, [201, 403, 403, 401, 401]);
    assert_eq!([&service, &reader].map(|token| create(&member, Some(token))), [201, 401]);

    let own = http.get(&tokens).header("x-auth-token", &member).header("x-subject-token", &member);
    let own: Value = own.send().unwrap().json().unwrap();
    let user = own["token"]["user"]["id"].as_str().unwrap();
    let rules = json!([{"service": "network", "method": "GET", "path": "/v2.0/net*"}]);
    let made = http.post(format!("{auth_url}/users/{user}/application_credentials"));
    let body = json!({"application_credential": {"name": "confined", "access_rules": rules}});
    let made: Value = made.header("x-auth-token", &member).json(&body).send().unwrap().json().unwrap();
    let made = &made["application_credential"];
    let identity = json!({"methods": ["application_credential"],
        "application_credential": {"id": made["id"], "secret": made["secret"]}});
    let issued = http.post(&tokens).json(&json!({"auth": {"identity": identity}})).send().unwrap();
    let confined = issued.headers()["x-subject-token"].to_str().unwrap();
    let listed = http.get(format!("{url}/v2.0/networks")).header("x-auth-token", confined).send().unwrap();
    assert_eq!(listed.status(), 200);
    assert_eq!([None, Some(&String::new()), Some(&service)].map(|it| create(confined, it)), [401, 401, 201]);

    let command = |words: &[&str], variables: &[(&str, &str)]| {
        run(deuteron().args(words).env_clear().env("DEUTERON_URL", url).envs(variables.iter().copied()))
    };
    let admin = |password| {
        [
            ("OS_AUTH_URL", &**auth_url),
            ("OS_USERNAME", "admin"),
            ("OS_PROJECT_NAME", "admin"),
            ("OS_PASSWORD", password),
        ]
    };
    let switches = ["ofctl", "switches"];
    command(&switches, &admin("admin-secret")).succeeds();
    assert!(
        command(&["topology", "export", "--format", "json"], &admin("admin-secret"))
            .succeeds()
            .contains("network")
    );
    command(&switches, &admin("wrong")).fails_with(&["401", "OS_*"]);
    command(&switches, &[]).fails_with(&["OS_AUTH_URL"]);
    command(&switches, &[("OS_TOKEN", &member)]).fails_with(&["use_operator_api"]);

    let auth =
        json!({"auth_url": auth_url, "username": "admin", "project_name": "admin", "domain_name": "Default"});
    fs::write(folder.join("clouds.yaml"), format!("clouds:\n  ours:\n    auth: {auth}\n")).unwrap();
    fs::write(folder.join("secure.yaml"), "clouds: {ours: {auth: {password: admin-secret}}}").unwrap();
    let by_catalog = |region| {
        // What another cloud's openrc left behind must not count.
        let variables =
            [("OS_CLOUD", "ours"), ("OS_REGION_NAME", region), ("OS_TOKEN", "x"), ("OS_PASSWORD", "x")];
        run(deuteron().args(switches).current_dir(folder).env_clear().envs(variables))
    };
    by_catalog("RegionOne").succeeds();
    by_catalog("elsewhere").fails_with(&["no public network endpoint in elsewhere"]);

    the_lab_signs_in(folder, &admin("admin-secret"), &member);

    keystone.script("stop").succeeds();
    assert_eq!([&member, &unused].map(|token| create(token, None)), [201, 503]);
    let log = cloud.log();
    assert!(log.contains("cannot validate a token"), "{log}");
    // Every token of this kind starts alike.
    assert!(member.starts_with("gAAAA") && !log.contains("gAAAA") && !log.contains("neutron-secret"));
}

fn the_lab_signs_in(folder: &Path, admin: &[(&str, &str)], member: &str) {
    let port = FreePort::take();
    let lab = |words: &str, variables: &[(&str, &str)]| {
        let mut command = deuteron();
        for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("OS_")) {
            command.env_remove(name);
        }
        command.current_dir(folder).envs(variables.iter().copied());
        run(command.args(["lab", "--dir", "lab"]).args(words.split(' ')))
    };
    let up = format!("up --nodes 1 --port {} --config-file neutron.conf", port.number);
    // A lab that waited would say first that it gave up.
    for (variables, complaint) in [
        (&[][..], "the server wants a token"),
        (&[("OS_TOKEN", "nonsense")], "the server answered 401"),
        (&[("OS_TOKEN", member)], "the server answered 403"),
    ] {
        let asking =
            format!("did not start: cannot ask the server at http://127.0.0.1:{}: {complaint}", port.number);
        lab(&up, variables).fails_with(&[&asking]);
    }
    lab(&up, admin).succeeds();
    let (started, down) = (lab("start node1/agent --os-cloud ours", &[]), lab("down", &[]));
    started.succeeds();
    down.succeeds();
}
