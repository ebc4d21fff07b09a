//! Real database servers, each on a unix socket in a folder of its own. The API's tests use this file too.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, User, geteuid};
use sqlx::mysql::MySqlConnectOptions;
use sqlx::postgres::PgConnectOptions;
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{AssertSqlSafe, ConnectOptions, MySqlConnection, PgConnection, SqliteConnection};
use tempfile::TempDir;

use crate::harness::eventually;

pub const PASSWORD: &str = "hidden@/%";
pub const ESCAPED_PASSWORD: &str = "hidden%40%2F%25";
/// PostgreSQL fixes this name, and MariaDB takes any.
pub const SOCKET: &str = ".s.PGSQL.5432";
const GALERA: &str = "--binlog-format=ROW --wsrep-on --wsrep-provider=/usr/lib/galera/libgalera_smm.so
    --wsrep-cluster-address=gcomm:// --wsrep-node-address=127.0.0.1
    --wsrep-provider-options=gcache.size=16M;gmcast.listen_addr=tcp://127.0.0.1:0;pc.recovery=no";

#[derive(Clone, Copy, PartialEq)]
pub enum Product {
    Sqlite,
    Postgres,
    MariaDb,
    MySql,
    /// A cluster of one member, which takes the same steps as a larger one.
    Galera,
}

pub struct Engine {
    pub product: Product,
    folder: TempDir,
    process: Option<Child>,
}

impl Engine {
    pub async fn install(product: Product) -> Self {
        // Short enough for a socket's path, and open to the account that the server runs as.
        let mut engine = Self { product, folder: TempDir::new_in("/tmp").unwrap(), process: None };
        let mut command = match product {
            Product::Sqlite => return engine,
            Product::Postgres => {
                fs::write(engine.folder().join("password"), PASSWORD).unwrap();
                let options = "-D data -U tester --pwfile password -A scram-sha-256 -E UTF8 --no-locale -N";
                engine.command("initdb", options)
            }
            Product::MySql => engine.mariadb("mysqld", "--initialize-insecure --innodb-flush-method=nosync"),
            Product::MariaDb | Product::Galera => {
                let options = "--auth-root-authentication-method=normal --skip-test-db --skip-name-resolve";
                engine.mariadb("mariadb-install-db", options)
            }
        };
        assert!(command.status().unwrap().success(), "{}", engine.log());
        engine.start().await;
        if product != Product::Postgres {
            engine.session("mysql").await.unwrap().run(account("localhost")).await;
        }
        engine
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub async fn start(&mut self) {
        self.start_with("").await;
    }

    /// These options win over the usual ones.
    pub async fn start_with(&mut self, options: &str) {
        let folder = self.folder().display();
        let mut command = match self.product {
            Product::Postgres => {
                // The store has to turn synchronous commits on for itself. Only processes crash here, so
                // nothing need reach the disk, and recovery would sync every file of every database.
                let options =
                    "-c listen_addresses= -c synchronous_commit=off -c fsync=off -c shared_buffers=16MB";
                self.command("postgres", &format!("-D data -k {folder} -p 5432 {options}"))
            }
            Product::MySql => {
                self.mariadb("mysqld", &format!("--skip-networking --socket={folder}/{SOCKET} --mysqlx=0"))
            }
            _ => self.mariadb("mariadbd", &format!("--skip-networking --socket={folder}/{SOCKET}")),
        };
        if self.product == Product::Galera {
            command.args(GALERA.split_whitespace());
        }
        self.process = Some(command.args(options.split_whitespace()).spawn().unwrap());
        eventually(async || {
            assert!(self.process.as_mut().unwrap().try_wait().unwrap().is_none(), "{}", self.log());
            self.session(self.system_database()).await.is_ok()
        })
        .await;
    }

    /// Ends the server with no chance to write anything more.
    pub fn crash(&mut self) {
        let Some(mut process) = self.process.take() else { return };
        // This makes PostgreSQL take its child processes with it.
        let signal = if self.product == Product::Postgres { Signal::SIGQUIT } else { Signal::SIGKILL };
        if process.try_wait().unwrap().is_none() {
            kill(Pid::from_raw(process.id() as i32), signal).unwrap();
            process.wait().unwrap();
        }
    }

    pub async fn create(&self, name: &str) -> Database {
        let sql = match self.product {
            Product::Sqlite => None,
            Product::Postgres => Some(format!("CREATE DATABASE {name} TEMPLATE template0")),
            _ => Some(format!("CREATE DATABASE {name} CHARACTER SET utf8mb3")),
        };
        if let Some(sql) = sql {
            self.session(self.system_database()).await.unwrap().run(sql).await;
        }
        self.database(name)
    }

    fn database(&self, name: &str) -> Database {
        Database { product: self.product, folder: self.folder().into(), name: name.into() }
    }

    async fn session(&self, name: &str) -> sqlx::Result<Session> {
        self.database(name).connect().await
    }

    fn system_database(&self) -> &'static str {
        if self.product == Product::Postgres { "postgres" } else { "mysql" }
    }

    fn mariadb(&self, program: &str, options: &str) -> Command {
        let folder = self.folder().display();
        let small = "--innodb-log-file-size=8M --innodb-buffer-pool-size=32M";
        self.command(
            program,
            &format!("--no-defaults --datadir={folder}/data --tmpdir={folder} {small} {options}"),
        )
    }

    fn command(&self, program: &str, arguments: &str) -> Command {
        let log = File::options().create(true).append(true).open(self.folder().join("log")).unwrap();
        let mut command = Command::new(if program == "mysqld" { mysqld() } else { find(program) });
        command.args(arguments.split(' ')).current_dir(self.folder());
        command.stdout(log.try_clone().unwrap()).stderr(log);
        // They all refuse to run as root.
        if geteuid().is_root() {
            let nobody = User::from_name("nobody").unwrap().unwrap();
            nix::unistd::chown(self.folder(), Some(nobody.uid), Some(nobody.gid)).unwrap();
            if self.product == Product::MySql {
                // The build folder may be closed to others, so it changes user once it has started.
                command.arg("--user=nobody");
            } else {
                command.uid(nobody.uid.as_raw()).gid(nobody.gid.as_raw());
            }
        }
        command
    }

    fn log(&self) -> String {
        fs::read_to_string(self.folder().join("log")).unwrap()
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.crash();
    }
}

pub fn account(host: &str) -> String {
    format!("CREATE USER tester@'{host}' IDENTIFIED BY '{PASSWORD}'; GRANT ALL ON *.* TO tester@'{host}'")
}

fn mysqld() -> PathBuf {
    let program = Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("mysql/bin/mysqld");
    assert!(program.exists(), "MySQL is missing; run scripts/install-mysql");
    program
}

/// Debian keeps the servers off a user's PATH.
fn find(program: &str) -> PathBuf {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let mut folders: Vec<_> = versions.map(|version| version.path().join("bin")).collect();
    folders.extend(["/usr/bin".into(), "/usr/sbin".into()]);
    folders.extend(std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()));
    let found = folders.into_iter().map(|folder| folder.join(program)).find(|path| path.exists());
    found.unwrap_or_else(|| panic!("{program} is missing; run scripts/install-packages test"))
}

#[derive(Clone)]
pub struct Database {
    pub product: Product,
    /// Holds the socket, or the file.
    pub folder: PathBuf,
    pub name: String,
}

impl Database {
    pub fn url(&self) -> String {
        let (folder, name, login) = (self.folder.display(), &self.name, format!("tester:{ESCAPED_PASSWORD}"));
        // The cases all log in at once, and a debug build is slow to hash their passwords and to set up TLS.
        let start = format!("{login}@/{name}?connect_timeout=30");
        match self.product {
            Product::Sqlite => format!("sqlite:///{folder}/{name}"),
            Product::Postgres => format!("postgresql+psycopg2://{start}&host={folder}&port=5432"),
            _ => format!("mysql+pymysql://{start}&unix_socket={folder}/{SOCKET}&charset=utf8"),
        }
    }

    pub async fn run(&self, sql: impl Into<String>) {
        self.connect().await.unwrap().run(sql).await;
    }

    pub async fn connect(&self) -> sqlx::Result<Session> {
        Ok(match self.product {
            Product::Sqlite => {
                let options = SqliteConnectOptions::new().filename(self.folder.join(&self.name));
                Session::Sqlite(options.create_if_missing(true).connect().await?)
            }
            Product::Postgres => {
                let options = PgConnectOptions::new_without_pgpass().socket(&self.folder).port(5432);
                let options = options.username("tester").password(PASSWORD).database(&self.name);
                Session::Postgres(options.connect().await?)
            }
            _ => {
                let options = MySqlConnectOptions::new().socket(self.folder.join(SOCKET));
                Session::MariaDb(options.username("root").database(&self.name).connect().await?)
            }
        })
    }
}

/// The test's own connection, which plays another program.
pub enum Session {
    Sqlite(SqliteConnection),
    Postgres(PgConnection),
    MariaDb(MySqlConnection),
}

impl Session {
    pub async fn run(&mut self, sql: impl Into<String>) {
        let sql = sqlx::raw_sql(AssertSqlSafe(sql.into()));
        match self {
            Self::Sqlite(driver) => sql.execute(driver).await.map(drop),
            Self::Postgres(driver) => sql.execute(driver).await.map(drop),
            Self::MariaDb(driver) => sql.execute(driver).await.map(drop),
        }
        .unwrap();
    }

    pub async fn numbers(&mut self, sql: &'static str) -> Vec<i64> {
        match self {
            Self::Sqlite(driver) => sqlx::query_scalar(sql).fetch_all(driver).await,
            Self::Postgres(driver) => sqlx::query_scalar(sql).fetch_all(driver).await,
            Self::MariaDb(driver) => sqlx::query_scalar(sql).fetch_all(driver).await,
        }
        .unwrap()
    }
}
