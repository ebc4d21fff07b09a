//! The databases as clouds reach them: over TCP, with a password, and with TLS.

use std::os::unix::fs::MetadataExt;
use std::process::Command;

use nix::unistd::chown;

use super::engine::{ESCAPED_PASSWORD, Engine, Product, account};
use crate::harness::{eventually, open, write_and_close};

pub async fn passwords_and_certificates_are_checked(engine: &mut Engine) {
    let database = engine.create("remote").await;
    let port = listen_with_tls(engine).await;
    let folder = engine.folder().display();
    let is_postgres = engine.product == Product::Postgres;
    let url = |scheme: &str, host: &str, options: &str| {
        let options = options.replace("FOLDER", &folder.to_string());
        format!("{scheme}://tester:{ESCAPED_PASSWORD}@{host}:{port}/remote?{options}")
    };
    let works = async |url: String| write_and_close(&url).await;
    let fails = async |url: String, reason: &str| {
        let error = open(&url).await.err().unwrap_or_else(|| panic!("{url} opened")).to_string();
        assert!(error.contains(reason) && !error.contains("hidden"), "{url}: {error}");
    };

    let (schemes, plain, checked, issuer_alone, identity) = if is_postgres {
        (
            ["postgresql", "postgres", "postgresql+psycopg2"],
            "sslmode=disable&client_encoding=utf8",
            "sslmode=verify-full&sslrootcert=FOLDER/ca.pem",
            "sslmode=verify-ca&sslrootcert=FOLDER/ca.pem",
            "sslcert=FOLDER/client.pem&sslkey=FOLDER/client.key",
        )
    } else {
        (
            ["mysql", "mariadb+pymysql", "mysql+pymysql"],
            "ssl_disabled=true&charset=utf8",
            "ssl_ca=FOLDER/ca.pem",
            "ssl_ca=FOLDER/ca.pem&ssl_check_hostname=false",
            "ssl_cert=FOLDER/client.pem&ssl_key=FOLDER/client.key",
        )
    };
    if engine.product == Product::MySql {
        fails(url(schemes[0], "127.0.0.1", plain), "turn TLS on").await;
    }
    for (scheme, options) in schemes.into_iter().zip(["", plain, checked]) {
        works(url(scheme, "127.0.0.1", options)).await;
    }
    let (by_address, by_name) = (
        |options: &str| url(schemes[0], "127.0.0.1", options),
        |options: &str| url(schemes[0], "localhost", options),
    );
    fails(by_address(plain).replace("hidden", "hidden2"), "password").await;
    fails(by_address(&checked.replace("ca.pem", "stranger.pem")), "certificate").await;
    fails(by_address(&checked.replace("ca.pem", "missing.pem")), "missing.pem").await;
    fails(by_name(checked), "certificate").await;
    works(by_name(issuer_alone)).await;

    if is_postgres {
        let rules = "local all all trust\nhostssl all all all scram-sha-256 clientcert=verify-full\n";
        std::fs::write(engine.folder().join("data/pg_hba.conf"), rules).unwrap();
        database.run("SELECT pg_reload_conf()").await;
        eventually(async || {
            open(&by_address(plain)).await.is_err_and(|it| it.to_string().contains("pg_hba"))
        })
        .await;
    } else {
        database.run("ALTER USER tester@'127.0.0.1' REQUIRE X509").await;
    }
    fails(by_address(checked), if is_postgres { "client certificate" } else { "Access denied" }).await;
    works(by_address(&format!("{checked}&{identity}"))).await;
}

/// Restarts the server, and returns its port on loopback.
async fn listen_with_tls(engine: &mut Engine) -> u16 {
    let folder = engine.folder().to_owned();
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/make-certificates");
    let made = Command::new(script).arg(&folder).output().unwrap();
    assert!(made.status.success(), "{made:?}");
    chown(&folder.join("server.key"), Some(folder.metadata().unwrap().uid().into()), None).unwrap();
    let [ca, cert, key] = ["ca.pem", "server.pem", "server.key"].map(|name| folder.join(name));
    let (ca, cert, key) = (ca.display(), cert.display(), key.display());

    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let options = if engine.product == Product::Postgres {
        // PostgreSQL names its socket after the port.
        let socket = folder.join(super::engine::SOCKET);
        engine.crash();
        drop(std::fs::remove_file(&socket));
        std::os::unix::fs::symlink(format!(".s.PGSQL.{port}"), socket).unwrap();
        format!(
            "-p {port} --listen_addresses=127.0.0.1 --ssl=on --ssl_ca_file={ca} --ssl_cert_file={cert} \
             --ssl_key_file={key}"
        )
    } else {
        let grant = account("127.0.0.1");
        engine
            .create("granting")
            .await
            .run(format!("{grant}; DROP USER tester@localhost; FLUSH TABLES"))
            .await;
        engine.crash();
        format!(
            "--skip-networking=0 --bind-address=127.0.0.1 --port={port} --skip-name-resolve --ssl-ca={ca} \
             --ssl-cert={cert} --ssl-key={key}"
        )
    };
    engine.start_with(&options).await;
    port
}
