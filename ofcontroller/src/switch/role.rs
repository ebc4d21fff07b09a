//! Negotiates a session's OpenFlow role, where several servers share the switches.
//!
//! A session that only watches has the role "equal", so that it receives packet-ins and may send packets. It
//! writes flows only as master. A newer master makes it a slave, whose writes the switch refuses.

use deuteron_openflow::{ErrorCode, Message, Role};
use deuteron_protocol::{ControllerRole, Epoch};

use super::SessionError;
use super::connection::Connection;

#[derive(Default)]
pub(super) struct RoleNegotiator {
    is_master: bool,
    /// The last epoch that it asked with. One that has lost is not tried again.
    tried: Option<Epoch>,
}

pub(super) enum Access {
    Program,
    Watch,
    /// It is the master under this epoch, and may not write yet.
    Claimed(Epoch),
    /// It may only watch, as the switch has seen this epoch.
    StaleEpoch(Epoch),
}

impl RoleNegotiator {
    pub async fn follow(
        &mut self,
        connection: &mut Connection,
        role: ControllerRole,
    ) -> Result<Access, SessionError> {
        match role {
            ControllerRole::Program => return Ok(Access::Program),
            ControllerRole::Watch => {
                self.step_down(connection).await?;
                self.tried = None;
            }
            ControllerRole::Claim(epoch) | ControllerRole::ProgramAsMaster(epoch)
                if self.tried.replace(epoch) != Some(epoch) =>
            {
                match request_role(connection, Role::Master, epoch).await {
                    Ok(_) => self.is_master = true,
                    Err(SessionError::Refused(ErrorCode::ROLE_STALE)) => {
                        self.step_down(connection).await?;
                        return Ok(Access::StaleEpoch(
                            request_role(connection, Role::NoChange, epoch).await?,
                        ));
                    }
                    Err(error) => return Err(error),
                }
            }
            ControllerRole::Claim(_) | ControllerRole::ProgramAsMaster(_) => {}
        }
        Ok(match role {
            _ if !self.is_master => Access::Watch,
            ControllerRole::Claim(epoch) => Access::Claimed(epoch),
            _ => Access::Program,
        })
    }

    /// Whether a notice of demotion by this epoch is out of date. It can cross a newer claim in transit,
    /// and to step down then would leave the switch with no master, as no epoch is tried twice.
    pub fn has_newer_epoch_than(&self, other: Epoch) -> bool {
        self.is_master && self.tried.is_some_and(|own| own.is_after(other))
    }

    /// Returns to the role "equal", from that of master or slave.
    pub async fn step_down(&mut self, connection: &mut Connection) -> Result<(), SessionError> {
        if std::mem::take(&mut self.is_master) {
            request_role(connection, Role::Equal, Epoch::default()).await?;
        }
        Ok(())
    }
}

async fn request_role(connection: &mut Connection, role: Role, epoch: Epoch) -> Result<Epoch, SessionError> {
    match connection.call(&Message::RoleRequest { role, generation_id: epoch.0 }).await? {
        Message::RoleReply { generation_id, .. } => Ok(Epoch(generation_id)),
        _ => Err(SessionError::Protocol("the switch did not say its role")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_demotion_from_before_the_claim_is_out_of_date() {
        let master = RoleNegotiator { is_master: true, tried: Some(Epoch(7)) };
        assert_eq!([6, 7, 8].map(|other| master.has_newer_epoch_than(Epoch(other))), [true, false, false]);
        assert!(!RoleNegotiator { is_master: false, ..master }.has_newer_epoch_than(Epoch(6)));
    }
}
