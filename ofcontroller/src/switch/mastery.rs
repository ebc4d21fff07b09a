//! A session's right to program its switch, where servers take turns.
//!
//! A session that only watches has the role "equal", so that it hears packets and may send them. It
//! writes flows only as master. A newer master makes it a slave, whose writes the switch refuses.

use deuteron_openflow::{ErrorCode, Message, Role};
use deuteron_protocol::{ControllerRole, Epoch};

use super::SessionError;
use super::connection::Connection;

#[derive(Default)]
pub(super) struct Mastery {
    is_master: bool,
    /// The last epoch that it asked with. One that has lost is not tried again.
    tried: Option<Epoch>,
}

pub(super) enum Right {
    Program,
    Watch,
    /// It is the master under this epoch, and may not write yet.
    Claimed(Epoch),
    /// It may only watch, as the switch has seen this epoch.
    Outranked(Epoch),
}

impl Mastery {
    pub async fn follow(
        &mut self,
        connection: &mut Connection,
        mandate: ControllerRole,
    ) -> Result<Right, SessionError> {
        match mandate {
            ControllerRole::Program => return Ok(Right::Program),
            ControllerRole::Watch => {
                self.step_down(connection).await?;
                self.tried = None;
            }
            ControllerRole::Claim(epoch) | ControllerRole::ProgramAsMaster(epoch)
                if self.tried.replace(epoch) != Some(epoch) =>
            {
                match ask(connection, Role::Master, epoch).await {
                    Ok(_) => self.is_master = true,
                    Err(SessionError::Refused(ErrorCode::ROLE_STALE)) => {
                        self.step_down(connection).await?;
                        return Ok(Right::Outranked(ask(connection, Role::NoChange, epoch).await?));
                    }
                    Err(error) => return Err(error),
                }
            }
            ControllerRole::Claim(_) | ControllerRole::ProgramAsMaster(_) => {}
        }
        Ok(match mandate {
            _ if !self.is_master => Right::Watch,
            ControllerRole::Claim(epoch) => Right::Claimed(epoch),
            _ => Right::Program,
        })
    }

    /// Whether a notice of demotion by this epoch is old news. It can cross a newer claim on the wire,
    /// and to step down then would leave the switch with no master, as no epoch is tried twice.
    pub fn has_outbid(&self, rival: Epoch) -> bool {
        self.is_master && self.tried.is_some_and(|own| own.is_after(rival))
    }

    /// Also ends being a slave.
    pub async fn step_down(&mut self, connection: &mut Connection) -> Result<(), SessionError> {
        if std::mem::take(&mut self.is_master) {
            ask(connection, Role::Equal, Epoch::default()).await?;
        }
        Ok(())
    }
}

async fn ask(connection: &mut Connection, role: Role, epoch: Epoch) -> Result<Epoch, SessionError> {
    match connection.call(&Message::RoleRequest { role, generation_id: epoch.0 }).await? {
        Message::RoleReply { generation_id, .. } => Ok(Epoch(generation_id)),
        _ => Err(SessionError::Protocol("the switch did not say its role")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_demotion_from_before_the_claim_is_old_news() {
        let master = Mastery { is_master: true, tried: Some(Epoch(7)) };
        assert_eq!([6, 7, 8].map(|rival| master.has_outbid(Epoch(rival))), [true, false, false]);
        assert!(!Mastery { is_master: false, ..master }.has_outbid(Epoch(6)));
    }
}
