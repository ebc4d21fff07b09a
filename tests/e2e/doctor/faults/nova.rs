//! A stand-in for Nova's API and its metadata service, which answers with whatever status a test sets.

use std::io::Write;
use std::net::{Ipv4Addr, TcpListener};
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};

use deuteron_tests::FreePort;
use deuteron_tests::services::read_request;

pub struct Service {
    pub port: FreePort,
    status: Arc<AtomicU16>,
}

impl Service {
    pub fn start() -> Self {
        let (port, status) = (FreePort::take(), Arc::new(AtomicU16::new(200)));
        let (listener, shared) =
            (TcpListener::bind((Ipv4Addr::LOCALHOST, port.number)).unwrap(), status.clone());
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let status = shared.clone();
                // A caller that is frozen must not hold up the others.
                std::thread::spawn(move || {
                    read_request(&stream);
                    let status = status.load(Ordering::Relaxed);
                    drop(write!(
                        stream,
                        "HTTP/1.1 {status} -\r\nConnection: close\r\n\r\n{{\"events\": []}}"
                    ));
                });
            }
        });
        Self { port, status }
    }

    pub fn answer_with(&self, status: u16) {
        self.status.store(status, Ordering::Relaxed);
    }
}
