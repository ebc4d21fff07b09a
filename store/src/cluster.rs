//! The tables `servers` and `leases`, on a session of their own so that no write can delay a heartbeat.

use deuteron_protocol::{ClusterMember, Confirmed, Epoch, Lease, LeaseChange, LeaseTable};
use deuteron_topology::Revision;

use crate::error::Fallible;
use crate::sql::database::Database;
use crate::sql::mysql::retry_on_conflict;
use crate::sql::statement::Statement;
use crate::sql::url::DatabaseUrl;

/// The heartbeat of a server that has shut down.
const STOPPED: i64 = -1;

pub struct ClusterTables {
    database: Database,
    is_mariadb: bool,
}

impl ClusterTables {
    /// `None` for SQLite, which one server has to itself.
    pub fn of(url: &DatabaseUrl) -> Option<Self> {
        let is_mariadb = matches!(url, DatabaseUrl::MariaDb(_));
        (!matches!(url, DatabaseUrl::Sqlite(_)))
            .then(|| Self { database: Database::new_session(url), is_mariadb })
    }

    /// Takes the place of any earlier process at the same address.
    pub async fn join(&mut self, member: &ClusterMember) -> Fallible<()> {
        let address = member.address.to_string();
        let kinds = Vec::from_iter(member.kinds.iter().map(u8::to_string)).join(" ");
        let insert = Statement::new(
            "INSERT INTO servers (address, url, token, kinds, beat, confirmed) VALUES (?, ?, ?, ?, 0, 0)",
        );
        let insert = insert.text(&address).text(&member.url).number(member.token).text(&kinds);
        let insert = insert.sql(if self.is_mariadb {
            " ON DUPLICATE KEY UPDATE url = VALUES(url), token = VALUES(token), kinds = VALUES(kinds), beat = 0"
        } else {
            " ON CONFLICT (address) DO UPDATE SET url = excluded.url, token = excluded.token,
              kinds = excluded.kinds, beat = 0"
        });
        self.run(insert).await
    }

    pub async fn heartbeat(&mut self, member: &ClusterMember) -> Fallible<()> {
        let address = member.address.to_string();
        let update = Statement::new(
            "UPDATE servers SET beat = ?, confirmed = ?, confirmed_small = ? WHERE address = ? AND token = ?",
        );
        let Confirmed { all, small } = member.confirmed;
        let update = update.number(member.heartbeat.unwrap_or(STOPPED)).number(all.0).number(small.0);
        // MariaDB lets an account with enough privileges write to a replica.
        self.run(update.text(&address).number(member.token).sql(" AND ").sql(self.database.is_primary()))
            .await
    }

    pub async fn remove(&mut self, member: &ClusterMember) -> Fallible<()> {
        let address = member.address.to_string();
        let delete = Statement::new("DELETE FROM servers WHERE address = ? AND token = ? AND beat = ?");
        self.run(delete.text(&address).number(member.token).number(member.heartbeat.unwrap_or(STOPPED))).await
    }

    /// The members in the order of their addresses, and the head revision. With no members, the revision is
    /// zero.
    pub async fn members(&mut self) -> Fallible<(Vec<ClusterMember>, Revision)> {
        self.database.reconnect().await?;
        let select =
            Statement::new("SELECT address, url, token, kinds, beat, confirmed, confirmed_small, revision, ");
        let select = select.sql(self.database.is_primary()).sql(" FROM servers, head");
        type Row = (String, String, i64, String, i64, i64, i64, i64, bool);
        let rows: Vec<Row> = self.database.fetch(select).await?;
        let (mut members, mut head) = (Vec::new(), Revision::default());
        for (address, url, token, kinds, heartbeat, all, small, revision, is_primary) in rows {
            self.database.require_primary(is_primary)?;
            let heartbeat = Some(heartbeat).filter(|&heartbeat| heartbeat != STOPPED);
            let confirmed = Confirmed { all: Revision(all), small: Revision(small.max(all)) };
            let kinds = kinds.split_whitespace().map(str::parse).collect::<Result<_, _>>()?;
            members.push(ClusterMember {
                address: address.parse()?,
                url,
                token,
                kinds,
                heartbeat,
                confirmed,
            });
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

    /// Applies the changes in one commit. They must be in the order of their nodes, so that two servers
    /// cannot deadlock.
    pub async fn apply(&mut self, changes: &[LeaseChange]) -> Fallible<()> {
        retry_on_conflict!(self.apply_once(changes).await)
    }

    async fn apply_once(&mut self, changes: &[LeaseChange]) -> Fallible<()> {
        let applied = async {
            self.database.fetch::<()>(Statement::new("BEGIN")).await?;
            for each in changes {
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

    fn statement<'a>(
        &self,
        LeaseChange { from, to, .. }: &LeaseChange,
        node: &'a str,
        server: &'a str,
    ) -> Statement<'a> {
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
        retry_on_conflict!(self.database.execute(statement.clone()).await)
    }
}
