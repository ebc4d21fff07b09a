//! A connection that we open to a switch, only to read it. It changes no setting of the switch.

use std::convert::Infallible;

use deuteron_protocol::DatapathId;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::timeout;

use super::inspect::{self, IDLE_TIMEOUT, Inspection};
use super::monitor::FlowMonitor;
use super::{Inspector, SessionError, connection};

/// The connection lasts as long as the inspector.
pub async fn open(
    stream: impl AsyncRead + AsyncWrite + Send + 'static,
) -> Result<(DatapathId, Inspector), SessionError> {
    let (mut connection, transport) = connection::open();
    let monitor = FlowMonitor::new();
    let (inspector, mut inspections) = Inspector::new(monitor.clone());
    let mut transport = Box::pin(transport.run(stream, move |message| monitor.observe(message)));
    let datapath = tokio::select! {
        biased;
        outcome = timeout(IDLE_TIMEOUT, connection.handshake()) => outcome.map_err(|_| SessionError::Silent)??,
        Err(error) = &mut transport => return Err(error),
    };
    let serve = async move {
        loop {
            tokio::select! {
                inspection = inspections.recv() => match inspection {
                    Some(Inspection::Dump(request, answer)) => inspect::answer_dump(&mut connection, request, answer).await?,
                    // The others need a controller.
                    _ => return Err::<Infallible, _>(SessionError::Closed),
                },
                received = connection.receive() => drop(received?),
            }
        }
    };
    tokio::spawn(async move { tokio::try_join!(transport, serve) });
    Ok((datapath, inspector))
}
