//! Who asks: an admin of another project, and a member and a reader of the case's own.

use std::path::Path;
use std::process::Command;

use deuteron_tests::site::Site;
use deuteron_tests::{Api, FreePort, Lab, Outcome, Value, json, run};
use reqwest::Method;
use tempfile::TempDir;

const NODES: &str = "--nodes 4 --compute-only 2";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Admin,
    Member,
    Reader,
}

pub struct Caller {
    pub role: Role,
    pub api: Api,
    /// What its shell needs to sign in. Without Keystone, a shell is always an admin's.
    pub variables: Vec<(&'static str, String)>,
}

pub enum Identities {
    Headers,
    Keystone(Keystone),
}

impl Identities {
    pub fn headers() -> Self {
        Self::Headers
    }

    pub fn keystone() -> Self {
        Self::Keystone(Keystone::start())
    }

    pub fn site(&self) -> Site {
        let Self::Keystone(keystone) = self else {
            return Site::on(Lab::up_with(NODES, SETTINGS), json!({}));
        };
        let settings = format!(
            "[DEFAULT]\nauth_strategy = keystone\n[keystone_authtoken]\nauth_url = {}\nauth_type = password\n\
             username = neutron\npassword = neutron-secret\nproject_name = service\nuser_domain_name = Default\n\
             project_domain_name = Default\nhttp_connect_timeout = 120\n{SETTINGS}",
            keystone.url()
        );
        let file = keystone.folder.path().join("neutron.conf");
        std::fs::write(&file, settings).unwrap();
        let lab =
            Lab::up_as(Some(&keystone.admin_token), &format!("{NODES} --config-file {}", file.display()));
        keystone.list_in_catalog(&lab.api.url);
        Site::on(lab, json!({}))
    }

    /// Makes a project, and returns its id and the callers.
    pub fn project(&self, lab: &Lab, name: &str) -> (String, [Caller; 3]) {
        let roles = [(Role::Admin, "admin"), (Role::Member, "member"), (Role::Reader, "reader")];
        let Self::Keystone(keystone) = self else {
            let api = |role, word| {
                if role == Role::Admin { lab.api.clone() } else { lab.api.with_role(name, word) }
            };
            return (
                name.into(),
                roles.map(|(role, word)| Caller { role, api: api(role, word), variables: Vec::new() }),
            );
        };
        let project = keystone.make("project", json!({"name": name, "domain_id": "default"}));
        let caller = |(role, user): (Role, &str)| {
            let name = if role == Role::Admin { "admin" } else { name };
            if role != Role::Admin {
                let [user, role] = ["user", "role"].map(|kind| keystone.id_of(kind, user));
                keystone.call(Method::PUT, &format!("/projects/{project}/users/{user}/roles/{role}"), None);
            }
            let variables = [
                ("OS_AUTH_URL", keystone.url()),
                ("OS_USERNAME", user.into()),
                ("OS_PASSWORD", format!("{user}-secret")),
                ("OS_PROJECT_NAME", name.into()),
                ("OS_USER_DOMAIN_NAME", "Default".into()),
                ("OS_PROJECT_DOMAIN_NAME", "Default".into()),
            ];
            Caller {
                role,
                api: lab.api.with_token(&keystone.sign_in(user, name)),
                variables: variables.into(),
            }
        };
        (project.clone(), roles.map(caller))
    }
}

/// A flow that is changed by hand stays until the advice is followed, and a zone is quick to fill.
const SETTINGS: &str = "[deuteron]\ndrift_grace_seconds = 3600\nconntrack_per_port = 500";

/// A real one, on loopback.
pub struct Keystone {
    folder: TempDir,
    port: FreePort,
    admin_token: String,
}

impl Keystone {
    fn start() -> Self {
        let mut keystone =
            Self { folder: TempDir::new().unwrap(), port: FreePort::take(), admin_token: String::new() };
        keystone.script("start").succeeds();
        keystone.admin_token = keystone.sign_in("admin", "admin");
        keystone
    }

    fn script(&self, action: &str) -> Outcome {
        let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../scripts/keystone");
        run(Command::new(script).arg(action).arg(self.folder.path()).arg(self.port.number.to_string()))
    }

    fn url(&self) -> String {
        format!("http://127.0.0.1:{}/v3", self.port.number)
    }

    fn sign_in(&self, user: &str, project: &str) -> String {
        let user = json!({"name": user, "password": format!("{user}-secret"), "domain": {"id": "default"}});
        let scope = json!({"project": {"name": project, "domain": {"id": "default"}}});
        let auth = json!({"identity": {"methods": ["password"], "password": {"user": user}}, "scope": scope});
        let http = deuteron_lab::plain_http().timeout(None).build().unwrap();
        let answer = http.post(format!("{}/auth/tokens", self.url())).json(&json!({"auth": auth})).send();
        answer.unwrap().error_for_status().unwrap().headers()["x-subject-token"].to_str().unwrap().into()
    }

    #[track_caller]
    fn call(&self, method: Method, path: &str, body: Option<Value>) -> Value {
        let (status, answer) = Api::new(self.url()).with_token(&self.admin_token).request(method, path, body);
        assert!(status < 300, "{path}: {answer}");
        answer
    }

    fn make(&self, kind: &str, fields: Value) -> String {
        self.call(Method::POST, &format!("/{kind}s"), Some(json!({kind: fields})))[kind]["id"]
            .as_str()
            .unwrap()
            .into()
    }

    fn id_of(&self, kind: &str, name: &str) -> String {
        let found = self.call(Method::GET, &format!("/{kind}s?name={name}"), None);
        found[format!("{kind}s")][0]["id"].as_str().unwrap().into()
    }

    /// The lab's port is known only once it runs.
    fn list_in_catalog(&self, url: &str) {
        self.call(Method::DELETE, &format!("/services/{}", self.id_of("service", "neutron")), None);
        for kind in ["network", "load-balancer"] {
            let service = self.make("service", json!({"name": kind, "type": kind}));
            self.make(
                "endpoint",
                json!({"service_id": service, "interface": "public", "region_id": "RegionOne", "url": url}),
            );
        }
    }
}

impl Drop for Keystone {
    fn drop(&mut self) {
        drop(self.script("stop"));
    }
}
