//! The tables by which servers know of each other, on a connection that no write can hold up.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use deuteron_protocol::{Confirmed, Epoch};
use deuteron_topology::{Id, Node, Revision};

use super::connection::Statement;
use super::database::Database;
use super::mysql::past_conflicts;
use super::{DatabaseUrl, Fallible};

/// The beat of a server that has said goodbye.
const GONE: i64 = -1;

/// A server, known by the address of its OpenFlow listener.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Member {
    pub address: SocketAddr,
    /// Where agents connect.
    pub url: String,
    /// Tells apart two processes that give the same address.
    pub token: i64,
    /// Only its changing means anything. `None` once the server has stopped.
    pub beat: Option<i64>,
    pub confirmed: Confirmed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Lease {
    pub server: SocketAddr,
    pub epoch: Epoch,
    /// The holder cannot reach the node. It keeps the lease until another takes it.
    pub is_offered: bool,
}

pub(crate) type LeaseTable = BTreeMap<Id<Node>, Lease>;

/// Takes effect only if the lease still has the epoch `from`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Move {
    pub node: Id<Node>,
    pub from: Option<Epoch>,
    pub to: Option<Lease>,
}

pub(crate) struct Roster {
    database: Database,
    is_mariadb: bool,
}

impl Roster {
    /// `None` for SQLite, which one server has to itself.
    pub fn of(url: &DatabaseUrl) -> Option<Self> {
        let is_mariadb = matches!(url, DatabaseUrl::MariaDb(_));
        (!matches!(url, DatabaseUrl::Sqlite(_))).then(|| Self { database: Database::beside(url), is_mariadb })
    }

    /// Takes the place of any earlier process at the same address.
    pub async fn join(&mut self, member: &Member) -> Fallible<()> {
        let address = member.address.to_string();
        let insert = Statement::new(
            "INSERT INTO servers (address, url, token, beat, confirmed) VALUES (?, ?, ?, 0, 0)",
        );
        let insert = insert.text(&address).text(&member.url).number(member.token).sql(if self.is_mariadb {
            " ON DUPLICATE KEY UPDATE url = VALUES(url), token = VALUES(token), beat = 0"
        } else {
            " ON CONFLICT (address) DO UPDATE SET url = excluded.url, token = excluded.token, beat = 0"
        });
        self.run(insert).await
    }

    pub async fn announce(&mut self, member: &Member) -> Fallible<()> {
        let address = member.address.to_string();
        let update = Statement::new(
            "UPDATE servers SET beat = ?, confirmed = ?, confirmed_small = ? WHERE address = ? AND token = ?",
        );
        let Confirmed { all, small } = member.confirmed;
        let update = update.number(member.beat.unwrap_or(GONE)).number(all.0).number(small.0);
        // MariaDB lets an account with enough privileges write to a replica.
        self.run(update.text(&address).number(member.token).sql(" AND ").sql(self.database.is_primary()))
            .await
    }

    pub async fn strike_off(&mut self, member: &Member) -> Fallible<()> {
        let address = member.address.to_string();
        let delete = Statement::new("DELETE FROM servers WHERE address = ? AND token = ? AND beat = ?");
        self.run(delete.text(&address).number(member.token).number(member.beat.unwrap_or(GONE))).await
    }

    /// In the order of their addresses, with the head revision unless there is none.
    pub async fn members(&mut self) -> Fallible<(Vec<Member>, Revision)> {
        self.database.reconnect().await?;
        let select =
            Statement::new("SELECT address, url, token, beat, confirmed, confirmed_small, revision, ");
        let select = select.sql(self.database.is_primary()).sql(" FROM servers, head");
        type Row = (String, String, i64, i64, i64, i64, i64, bool);
        let rows: Vec<Row> = self.database.fetch(select).await?;
        let (mut members, mut head) = (Vec::new(), Revision::default());
        for (address, url, token, beat, all, small, revision, is_primary) in rows {
            self.database.require_primary(is_primary)?;
            let beat = Some(beat).filter(|&beat| beat != GONE);
            let confirmed = Confirmed { all: Revision(all), small: Revision(small.max(all)) };
            members.push(Member { address: address.parse()?, url, token, beat, confirmed });
            head = Revision(revision);
        }
        members.sort_by_key(|member| member.address);
        Ok((members, head))
    }

    pub async fn leases(&mut self) -> Fallible<LeaseTable> {
        let select = Statement::new("SELECT node, server, epoch, offered FROM leases");
        let rows: Vec<(String, String, i64, i64)> = self.database.fetch(select).await?;
        let leases = rows.into_iter().map(|(node, server, epoch, offered)| {
            let lease = Lease {
                server: server.parse()?,
                epoch: Epoch(epoch.cast_unsigned()),
                is_offered: offered != 0,
            };
            Ok((node.parse()?, lease))
        });
        leases.collect()
    }

    /// In one commit. The moves must be in the order of their nodes, so that two servers cannot deadlock.
    pub async fn apply(&mut self, moves: &[Move]) -> Fallible<()> {
        past_conflicts!(self.apply_once(moves).await)
    }

    async fn apply_once(&mut self, moves: &[Move]) -> Fallible<()> {
        let applied = async {
            self.database.fetch::<()>(Statement::new("BEGIN")).await?;
            for each in moves {
                let (node, server) = (each.node.to_string(), each.to.map(|lease| lease.server.to_string()));
                let statement = self.statement(each, &node, server.as_deref().unwrap_or_default());
                self.database.fetch::<()>(statement).await?;
            }
            self.database.fetch::<()>(Statement::new("COMMIT")).await.map(drop)
        };
        let applied = applied.await;
        if applied.is_err() {
            self.database.release().await;
        }
        applied
    }

    fn statement<'a>(&self, Move { from, to, .. }: &Move, node: &'a str, server: &'a str) -> Statement<'a> {
        let with_lease = |sql, lease: &Lease| {
            Statement::new(sql)
                .text(server)
                .number(lease.epoch.0.cast_signed())
                .number(lease.is_offered.into())
        };
        let statement = match (from, to) {
            (None, Some(lease)) => {
                let insert = with_lease(
                    "INSERT INTO leases (server, epoch, offered, node) VALUES (?, ?, ?, ?)",
                    lease,
                );
                let unless_taken = if self.is_mariadb {
                    " ON DUPLICATE KEY UPDATE node = node"
                } else {
                    " ON CONFLICT DO NOTHING"
                };
                return insert.text(node).sql(unless_taken);
            }
            (Some(_), Some(lease)) => {
                with_lease("UPDATE leases SET server = ?, epoch = ?, offered = ?", lease)
            }
            (_, None) => Statement::new("DELETE FROM leases"),
        };
        statement
            .sql(" WHERE node = ? AND epoch = ?")
            .text(node)
            .number(from.unwrap_or_default().0.cast_signed())
    }

    async fn run(&mut self, statement: Statement<'_>) -> Fallible<()> {
        self.database.reconnect().await?;
        past_conflicts!(self.database.execute(statement.clone()).await)
    }
}
