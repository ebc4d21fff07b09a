//! A stand-in for Keystone. A token such as `member@heavy` names its role and its project, and any other is refused.

use std::io::Write;
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::time::Duration;

use deuteron_tests::json;
use deuteron_tests::services::read_request;

pub const ADMIN: &str = "admin@admin";
/// The real one is slower still.
const VALIDATION: Duration = Duration::from_millis(10);

/// It serves until the process ends.
pub struct Keystone {
    port: u16,
}

impl Keystone {
    pub fn start() -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let port = listener.local_addr().unwrap().port();
        let serve = |stream| drop(std::thread::spawn(move || answer(&stream)));
        std::thread::spawn(move || listener.incoming().flatten().for_each(serve));
        Self { port }
    }

    pub fn settings(&self) -> String {
        format!(
            "[keystone_authtoken]\nauth_url = http://127.0.0.1:{}\nusername = n\npassword = n\nproject_name = s\n",
            self.port
        )
    }
}

fn answer(mut stream: &TcpStream) {
    let request = read_request(stream);
    let token = request.lines().find_map(|line| line.strip_prefix("x-subject-token: "));
    std::thread::sleep(VALIDATION);
    let (status, body) = match token.map(|token| token.split('@').collect::<Vec<_>>()).as_deref() {
        None => (201, json!({})),
        Some([role, project, ..]) => {
            let roles = [role, "member", "reader"].map(|name| json!({"name": name}));
            let (user, project) = (json!({"id": project}), json!({"id": project}));
            (
                200,
                json!({"token": {"expires_at": "2999-01-01T00:00:00Z", "user": user, "project": project, "roles": roles}}),
            )
        }
        Some(_) => (404, json!({})),
    };
    let body = body.to_string();
    let head = format!(
        "HTTP/1.1 {status} \r\nX-Subject-Token: own\r\nConnection: close\r\nContent-Length: {}",
        body.len()
    );
    // The server gives a validation up when its clients have left.
    drop(stream.write_all(format!("{head}\r\n\r\n{body}").as_bytes()));
}
