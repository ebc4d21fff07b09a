//! A RabbitMQ of the test's own, with every socket on loopback and every file in one folder.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use deuteron_tests::{Daemon, FreePort, run, wait_until};

/// Not the wrapper on the PATH, which changes to the system's account and folders.
const PROGRAM: &str = "/usr/lib/rabbitmq/bin/rabbitmq-server";

pub struct Broker {
    folder: PathBuf,
    pub port: FreePort,
    pub tls_port: FreePort,
    cluster_port: FreePort,
    mapper_port: FreePort,
    _mapper: Daemon,
}

impl Broker {
    pub fn install(folder: &Path) -> Self {
        assert!(Path::new(PROGRAM).exists(), "RabbitMQ is missing; run scripts/install-packages broker");
        let [port, tls_port, cluster_port, mapper_port] = std::array::from_fn(|_| FreePort::take());
        let certify = "req -x509 -newkey rsa:2048 -nodes -days 1 -keyout key.pem -out broker.pem \
                       -subj /CN=broker -addext subjectAltName=IP:127.0.0.1";
        run(Command::new("openssl").args(certify.split(' ')).current_dir(folder)).succeeds();
        let settings = format!(
            "listeners.tcp.1 = 127.0.0.1:{}\nlisteners.ssl.1 = 127.0.0.1:{}\n\
             ssl_options.certfile = {folder}/broker.pem\nssl_options.keyfile = {folder}/key.pem\n\
             default_user = neutron\ndefault_pass = hidden@word\ndefault_vhost = cloud\n",
            port.number,
            tls_port.number,
            folder = folder.display(),
        );
        fs::write(folder.join("rabbitmq.conf"), settings).unwrap();
        // Erlang would otherwise start a port mapper that outlives the test.
        let mut mapper = Command::new("epmd");
        mapper.args(["-address", "127.0.0.1", "-port", &mapper_port.number.to_string()]);
        let _mapper = Daemon::start(&mut mapper, folder.join("epmd.log"));
        Self { folder: folder.into(), port, tls_port, cluster_port, mapper_port, _mapper }
    }

    pub fn start(&self) -> Daemon {
        let mut command = Command::new(PROGRAM);
        command.current_dir(&self.folder).env_clear().envs([
            ("PATH", "/usr/bin:/bin"),
            ("LANG", "C.UTF-8"),
            ("ERL_EPMD_ADDRESS", "127.0.0.1"),
            ("ERL_EPMD_PORT", &self.mapper_port.number.to_string()),
            ("ERL_FLAGS", "-start_epmd false +sbwt none +sbwtdcpu none +sbwtdio none -kernel inet_dist_use_interface {127,0,0,1}"),
            ("RABBITMQ_DIST_PORT", &self.cluster_port.number.to_string()),
            ("RABBITMQ_NODENAME", "test@localhost"),
            ("RABBITMQ_LOGS", "-"),
            // The script then becomes the broker, so that signals reach it.
            ("RUNNING_UNDER_SYSTEMD", "true"),
        ]);
        for (variable, name) in [
            ("HOME", ""),
            ("RABBITMQ_CONFIG_FILE", "rabbitmq.conf"),
            ("RABBITMQ_CONF_ENV_FILE", "no-environment"),
            ("RABBITMQ_ENABLED_PLUGINS_FILE", "no-plugins"),
            ("RABBITMQ_MNESIA_BASE", "queues"),
            ("RABBITMQ_LOG_BASE", "logs"),
        ] {
            command.env(variable, self.folder.join(name));
        }
        let mut broker = Daemon::start(&mut command, self.folder.join("rabbitmq.log"));
        wait_until("the broker has started", || broker.log().contains("Server startup complete"));
        broker
    }
}
