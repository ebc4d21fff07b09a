//! The database of a run, and the faults that are its own.

use std::path::Path;

use deuteron_tests::Postgres;
use deuteron_tests::databases::{Galera, MariaDb, Pair};

/// PostgreSQL fixes this name, and MariaDB takes any.
pub const SOCKET: &str = ".s.PGSQL.5432";

pub enum Backend {
    Single(Postgres),
    Galera(Box<Galera>),
    Pair(Box<Pair>),
}

#[derive(Clone, Copy, Debug)]
pub enum DatabaseFault {
    Crash,
    KillMember(usize),
    CutOffMember(usize),
    Switchover,
}

impl Backend {
    pub fn port(&self) -> u16 {
        match self {
            Self::Single(postgres) => postgres.port(),
            Self::Galera(galera) => galera.port(),
            Self::Pair(pair) => pair.port(),
        }
    }

    pub fn url(&self) -> String {
        match self {
            Self::Single(postgres) => postgres.url(),
            Self::Galera(galera) => galera.url(),
            Self::Pair(pair) => pair.url(),
        }
    }

    /// For a relay that listens in `folder`.
    pub fn url_by_socket(&self, folder: &Path) -> String {
        match self {
            Self::Single(_) => Postgres::url_by_socket(folder),
            Self::Pair(pair) if pair.is_postgres() => Postgres::url_by_socket(folder),
            _ => MariaDb::url_by_socket(&folder.join(SOCKET), "deuteron"),
        }
    }

    /// What a run is about, besides the faults of any run. They come in this order, round and round.
    pub fn database_faults(&self) -> Vec<DatabaseFault> {
        match self {
            Self::Single(_) => Vec::new(),
            Self::Galera(_) => {
                let kinds = [DatabaseFault::CutOffMember, DatabaseFault::KillMember];
                (0..2 * Galera::SIZE).map(|step| kinds[step % 2](step % Galera::SIZE)).collect()
            }
            Self::Pair(_) => vec![DatabaseFault::Switchover],
        }
    }

    pub fn inject(&self, fault: DatabaseFault, meanwhile: impl FnOnce()) {
        match (self, fault) {
            (Self::Single(postgres), DatabaseFault::Crash) => {
                postgres.crash();
                meanwhile();
                postgres.start();
            }
            (Self::Galera(galera), DatabaseFault::KillMember(index)) => galera.kill_during(index, meanwhile),
            (Self::Galera(galera), DatabaseFault::CutOffMember(index)) => {
                galera.cut_off_during(index, meanwhile)
            }
            (Self::Pair(pair), DatabaseFault::Switchover) => {
                pair.step_down();
                pair.promote();
                // A server that stayed with the old primary would now read what is stale.
                meanwhile();
                pair.replicate();
            }
            _ => panic!("this database cannot have the fault {fault:?}"),
        }
    }
}
